import type { DynamicModule, Provider, Type } from '@nestjs/common';
import { Test } from '@nestjs/testing';
import { readFileSync } from 'node:fs';
import ts from 'typescript';
import { recordingLogger, watch } from '../../support/app.js';
import { onCleanUp } from '../../support/cleanup.js';

type Exports = Record<string, any>;

const COMPILER_OPTIONS: ts.CompilerOptions = {
  module: ts.ModuleKind.CommonJS,
  target: ts.ScriptTarget.ES2022,
  experimentalDecorators: true,
  emitDecoratorMetadata: true,
};

/** The blocks that others import are run once, so that all get the same classes. */
const imported = new Map<string, Promise<Exports>>();

const textOf = (page: string) => readFileSync(new URL(`../../../${page}`, import.meta.url), 'utf8');
const blocksIn = (text: string) =>
  Array.from(text.matchAll(/^```ts\n(.*?)^```$/gms), ([, code]) => code!);

/**
 * Runs the last `ts` block under a heading, as it is printed, and gives its exports. `declared` has
 * a value for each name that the block only declares.
 */
export function example(page: string, heading: string, declared: Exports = {}) {
  const sections = textOf(page).split(/^#+ /m);
  const code = blocksIn(sections.find((text) => text.startsWith(`${heading}\n`)) ?? '').at(-1);
  if (!code) throw new Error(`${page} has no example under "${heading}".`);
  return run(page, code, declared);
}

/** The exports of the block that begins with `// name.ts`. */
export function fileOf(page: string, name: string) {
  const id = `${page} ${name}`;
  if (!imported.has(id)) {
    const code = blocksIn(textOf(page)).find((block) => block.startsWith(`// ${name}.ts\n`));
    if (!code) throw new Error(`${page} has no block ${name}.ts.`);
    imported.set(id, run(page, code, {}));
  }
  return imported.get(id)!;
}

async function run(page: string, code: string, declared: Exports): Promise<Exports> {
  const modules = new Map<string, Exports>();
  for (const { fileName } of ts.preProcessFile(code).importedFiles) {
    const file = /^\.\/(.+)\.js$/.exec(fileName)?.[1];
    const members = await (file ? fileOf(page, file) : import(fileName));
    modules.set(fileName, { __esModule: true, ...members });
  }
  const { outputText } = ts.transpileModule(code, { compilerOptions: COMPILER_OPTIONS });
  const scope = { ...declared, exports: {}, require: (name: string) => modules.get(name) };
  const body = `return (async () => {${outputText}\n})()`;
  await new Function(...Object.keys(scope), body)(...Object.values(scope));
  return scope.exports;
}

/** Examples read the environment as they run. */
export function setEnv(variables: Record<string, string>) {
  const before = process.env;
  process.env = { ...before, ...variables };
  onCleanUp(() => (process.env = before));
}

/** Starts an example's module with its own options. */
export async function start(root: Type | DynamicModule, providers: Provider[] = []) {
  const { logs, logger } = recordingLogger();
  const builder = Test.createTestingModule({ imports: [root], providers });
  const module = await builder.setLogger(logger).compile();
  const watched = watch(module);
  await module.init();
  return { ...watched, module, logs };
}
