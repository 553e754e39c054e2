import { types } from 'node:util';
import { CacheConfigError } from '../errors.js';
import * as parse from '../options/parsers.js';
import type { Batch, Call } from '../read/call.js';
import { describeType } from '../runtime/objects.js';

const MAX_IDS = 100_000;
const DEFAULT_BATCH = 500;

/** How a run's result is matched to its ids. */
export interface BatchRule {
  readonly owner: string;
  readonly maxBatch: number | undefined;
  /** With it, the method returns rows. Without it, a `Map` by id. */
  readonly idOf?: parse.UserFunction;
}

/** Checks the first argument of a batch method. */
export function idsOf(given: unknown, owner: string): readonly unknown[] {
  if (!Array.isArray(given)) {
    throw new CacheConfigError(
      `${owner}: its first argument must be an array of ids, but got ${describeType(given)}.`,
    );
  }
  if (given.length <= MAX_IDS) return given;
  const fix = 'Ask for them in smaller parts.';
  throw new CacheConfigError(
    `${owner}: ${given.length} ids are over the limit of ${MAX_IDS}. ${fix}`,
  );
}

/** The key of one id. An object that became text by itself would give all ids one entry. */
export const idKey: parse.Parser<string> = (value, place) => {
  const key = parse.text(value, place);
  if (!key.includes('[object Object]')) return key;
  const problem = 'gave text with "[object Object]" in it. Make the key from the fields of the id.';
  throw parse.misconfigured(place, problem);
};

export function batchOf(rule: BatchRule): Batch {
  return {
    size: rule.maxBatch ?? DEFAULT_BATCH,
    givesRows: rule.idOf !== undefined,
    split: (result, calls) => split(rule, result, calls),
  };
}

/** An id and a row match when their keys are equal, so `2` and `'2'` can. */
function split(rule: BatchRule, result: unknown, calls: readonly Call[]): unknown[] {
  const { target, self, args } = calls[0]!;
  const others = args.slice(1);
  const byKey = new Map<string, unknown>();
  for (const [id, value] of pairsOf(rule, result, self)) {
    const key = parse.evaluate(target.key, self, [id, ...others]);
    if (byKey.has(key)) {
      throw refuse(
        rule,
        'two rows for one id. For one-to-many, return a Map of arrays, with no `idOf`',
      );
    }
    byKey.set(key, value);
  }

  const asked = new Set(calls.map(({ key }) => key));
  const isStray = (key: string): boolean => !asked.has(key);
  // Such a row is most likely that of the id that has none, which would be cached as missing.
  if (calls.some(({ key }) => !byKey.has(key)) && [...byKey.keys()].some(isStray)) {
    const fix = "Make `key` give the same text for an id that is asked for and for its row's id";
    throw refuse(rule, `a row that matches no id, and no row for another. ${fix}`);
  }
  return calls.map(({ key }) => byKey.get(key) ?? null);
}

function pairsOf(rule: BatchRule, result: unknown, self: unknown): Iterable<[unknown, unknown]> {
  const { idOf } = rule;
  if (!idOf) {
    if (types.isMap(result)) return result;
    throw refuse(
      rule,
      `${describeType(result)}. Return a Map by id, or rows with \`idOf\` in the decorator`,
    );
  }
  if (!Array.isArray(result))
    throw refuse(rule, `${describeType(result)}. With \`idOf\`, return an array of rows`);
  const rows = (result as unknown[]).filter((row) => row !== null && row !== undefined);
  return rows.map((row) => {
    const id = idOf.call(self, row);
    if (id === undefined || id === null) throw refuse(rule, `a row for which \`idOf\` gives ${id}`);
    return [id, row];
  });
}

function refuse({ owner }: BatchRule, what: string): CacheConfigError {
  return new CacheConfigError(`${owner}: the load returned ${what}. Nothing was stored.`);
}
