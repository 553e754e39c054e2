import { createInterface } from 'node:readline';

/** Controls, line separators, lone surrogates, and invisible marks such as bidirectional overrides. */
const UNPRINTABLE = /[\p{Cc}\p{Cf}\p{Cs}\p{Zl}\p{Zp}]/gu;

/** All that the command reads and writes. Keys come from users, so every line is escaped. */
export class Terminal {
  readonly canAsk = process.stdin.isTTY === true && process.stderr.isTTY === true;

  constructor() {
    // Each write hears of its own error.
    for (const stream of [process.stdout, process.stderr]) stream.on('error', () => {});
  }

  /** Resolves to false if the reader has gone, as `head` does. */
  async print(lines: readonly string[]): Promise<boolean> {
    const error = await write(process.stdout, lines);
    if (error && error.code !== 'EPIPE') throw error;
    return !error;
  }

  async note(line: string): Promise<void> {
    await write(process.stderr, [`cache-guard: ${line}`]);
  }

  confirm(question: string): Promise<boolean> {
    const prompt = createInterface({ input: process.stdin, output: process.stderr });
    return new Promise((resolve) => {
      // Ctrl-C and Ctrl-D close it, and leave the cursor on the line of the question.
      const decline = (): void => void write(process.stderr, ['']).then(() => resolve(false));
      prompt.on('close', decline);
      prompt.question(`${printable(question)} [y/N] `, (answer) => {
        resolve(/^y(es)?$/i.test(answer.trim()));
        prompt.off('close', decline).close();
      });
    });
  }
}

/** A name as it is, or as a JSON string if it could be misread, as by this command. */
export function quoted(name: string): string {
  const isPlain = /^(?!["(-]|rediss?:\/\/)\S+$/i.test(name) && printable(name) === name;
  return isPlain ? name : JSON.stringify(name);
}

/** The escapes are JSON's, so a line of JSON keeps its meaning. */
function printable(text: string): string {
  const escape = (unit: string): string => `\\u${unit.charCodeAt(0).toString(16).padStart(4, '0')}`;
  return text.replace(UNPRINTABLE, (character) => character.split('').map(escape).join(''));
}

function write(
  stream: NodeJS.WriteStream,
  lines: readonly string[],
): Promise<NodeJS.ErrnoException | null | undefined> {
  const text = lines.map((line) => `${printable(line)}\n`).join('');
  return new Promise((resolve) => stream.write(text, resolve));
}
