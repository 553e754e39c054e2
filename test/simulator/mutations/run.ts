// npm run test:mutations -- [--quick] [--seeds 20000] [--from 0] [--record 3] [text...]
// Takes each mechanism out in turn, or those whose name has a text, and fails unless the simulator
// finds a seed that breaks a rule without it. `--quick` takes only those of the rule of validity.
// `--record` looks for that many seeds for each, and writes them to known-seeds.json.

import 'reflect-metadata';
import { readFileSync, writeFileSync } from 'node:fs';
import { register } from 'node:module';
import { parseArgs } from 'node:util';
import { MUTATIONS, QUICK_MUTATIONS } from './mutations.js';

const KNOWN_SEEDS = new URL('known-seeds.json', import.meta.url);

const { values, positionals } = parseArgs({
  allowPositionals: true,
  options: {
    quick: { type: 'boolean' },
    seeds: { type: 'string', default: '20000' },
    from: { type: 'string', default: '0' },
    record: { type: 'string' },
  },
});
const texts = positionals.length > 0 ? positionals : [''];
const chosen = (values.quick ? QUICK_MUTATIONS : MUTATIONS).filter(({ name }) =>
  texts.some((text) => name.includes(text)),
);
register('./hook.js', import.meta.url, { data: chosen });
const { range, search } = await import('../search.js');

/** The seeds that fail while a variant stands in for a file. */
async function failuresWith(file: string, variant: string, seeds: Iterable<number>, most: number) {
  const { href } = new URL(`../../../lib/${file}`, import.meta.url);
  const { replaceExports, ...intact } = await import(href);
  replaceExports(await import(`${href}?${variant}`));
  const { failures } = await search(seeds, most);
  replaceExports(intact);
  return failures;
}

const readKnown = () => JSON.parse(readFileSync(KNOWN_SEEDS, 'utf8')) as Record<string, number[]>;

let found = 0;
for (const [index, { name, file }] of chosen.entries()) {
  // A change to the library can change what a seed does, so the search goes on past the known ones.
  const [known, from] = [readKnown()[name] ?? [], Number(values.from)];
  const seeds = new Set([...known, ...range(from, from + Number(values.seeds))]);
  const failures = await failuresWith(file, `without=${index}`, seeds, Number(values.record ?? 1));
  const failed = failures.map(({ seed }) => seed);

  // A seed that fails with every mechanism in would seem to find every removal.
  const [real] = await failuresWith(file, 'copy', failed, 1);
  if (real) console.log(`With nothing taken out: ${real.text}`);
  if (real || !failures[0]) {
    console.log(`Without ${name}: NOT FOUND`);
    continue;
  }
  found++;
  console.log(`Without ${name}: seed ${failed.join(', ')} broke "${failures[0].rule}"`);
  if (values.record) writeFileSync(KNOWN_SEEDS, JSON.stringify({ ...readKnown(), [name]: failed }));
}
console.log(`Found ${found} of ${chosen.length} removals.`);
process.exitCode = found > 0 && found === chosen.length ? 0 : 1;
