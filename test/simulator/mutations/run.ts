// npm run test:mutations -- [text...]
// Takes each mechanism out in turn, or those whose name has a text, and fails unless the
// simulator finds a seed that breaks a rule without it.

import { fork } from 'node:child_process';
import { availableParallelism } from 'node:os';
import type { Findings, Share } from '../worker.js';
import { type Mutation, MUTATIONS } from './mutations.js';

const SHARE: Share = { from: 0, until: 20_000, stride: 1, maxFailures: 1 };
const HOOK = new URL('hook.js', import.meta.url).href;

async function firstFailure(share: Share, without?: Mutation) {
  const env = { ...process.env, MUTATION: JSON.stringify(without) };
  const execArgv = [...(without ? ['--import', HOOK] : []), ...process.execArgv];
  const { failures } = await new Promise<Findings>((resolve, reject) => {
    fork(new URL('../worker.ts', import.meta.url), [JSON.stringify(share)], { env, execArgv })
      .on('message', resolve)
      .on('close', (code) => reject(new Error(`Without ${without?.name}: exit code ${code}.`)));
  });
  return failures[0];
}

const texts = process.argv.length > 2 ? process.argv.slice(2) : [''];
const chosen = MUTATIONS.filter(({ name }) => texts.some((text) => name.includes(text)));
const left = [...chosen];
let found = 0;

async function work() {
  for (let mutation; (mutation = left.shift());) {
    const failure = await firstFailure(SHARE, mutation);
    // A seed that fails with every mechanism in would seem to find every removal.
    if (failure && (await firstFailure({ ...SHARE, from: failure.seed, until: failure.seed + 1 })))
      throw new Error(`Seed ${failure.seed} fails with nothing taken out. Mend that first.`);
    if (failure) found++;
    const verdict = failure ? `seed ${failure.seed} broke "${failure.rule}"` : 'NOT FOUND';
    console.log(`Without ${mutation.name}: ${verdict}`);
  }
}

await Promise.all(Array.from({ length: availableParallelism() }, work));
console.log(`Found ${found} of ${chosen.length} removals.`);
process.exitCode = found > 0 && found === chosen.length ? 0 : 1;
