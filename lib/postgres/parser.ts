import type * as Parser from 'libpg-query';
import { CacheConfigError } from '../errors.js';
import { describe } from '../telemetry/quiet-logger.js';

let parser: typeof Parser | undefined;

/** PostgreSQL's own parser, as WebAssembly. Only a process that follows a database loads it. */
export async function loadParser(): Promise<void> {
  if (parser) return;
  try {
    const imported = await import('libpg-query');
    await imported.loadModule();
    parser = imported;
  } catch (error) {
    throw new CacheConfigError(
      `\`postgres\` needs the package libpg-query, which could not be loaded (${describe(error)}). ` +
        'It reads a .wasm file from its folder, so a bundler must leave it external.',
    );
  }
}

/** The syntax tree of each statement. */
export function parse(sql: string): Parser.Node[] {
  return parser!.parseSync(sql).stmts?.flatMap(({ stmt }) => stmt ?? []) ?? [];
}

/** The parts of a name such as `public.post`. */
export function partsOf(name: readonly Parser.Node[] = []): string[] {
  return name.map((part) => ('String' in part ? (part.String.sval ?? '') : '*'));
}

/** A query for a log line: short, and without its values, which may be personal. */
export function abridge(sql: string): string {
  let [line, last] = ['', 0];
  try {
    for (const { text, tokenName, start, end } of parser!.scanSync(sql).tokens) {
      if (tokenName.endsWith('COMMENT')) continue;
      const isValue = /CONST|PARAM/.test(tokenName) || text.endsWith("'");
      line += (line && start > last ? ' ' : '') + (isValue ? '?' : text);
      last = end;
    }
  } catch {
    return '...';
  }
  line = line.replace(/\s+/g, ' ').replace(/\?(, ?\?)+/g, '?');
  return line.length > 240 ? `${line.slice(0, 100)} ... ${line.slice(-135)}` : line;
}
