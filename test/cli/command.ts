import { expect } from '@jest/globals';
import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { text } from 'node:stream/consumers';
import { fileURLToPath } from 'node:url';
import { onCleanUp } from '../support/cleanup.js';
import { compiled } from '../support/compiled.js';

const ROOT = fileURLToPath(new URL('../..', import.meta.url));

/** Starts the command as a child process. It never inherits a `REDIS_URL`. */
export function start(args: string[], url?: string) {
  const env = { ...process.env, REDIS_URL: url };
  const child = spawn(process.execPath, [compiled('lib/cli/main.ts'), ...args], { cwd: ROOT, env });
  onCleanUp(() => child.kill('SIGKILL'));
  return {
    child,
    code: once(child, 'exit').then(([code]) => code as number),
    err: text(child.stderr),
  };
}

export async function run(args: string[], url?: string) {
  const { child, code, err } = start(args, url);
  const out = (await text(child.stdout)).split('\n').slice(0, -1);
  return { out, err: await err, code: await code };
}

/** What a run that fails gives: no output, and one line. */
export const failure = (code: number, line: RegExp) => ({
  out: [],
  code,
  err: expect.stringMatching(new RegExp(`^cache-guard: .*${line.source}.*\n$`)),
});
