import { isObject } from '../runtime/objects.js';
import * as parse from './parsers.js';
import type { Parser, Place, UserFunction } from './parsers.js';

export interface KnownIdsPolicy {
  readonly all: UserFunction;
  readonly refreshEvery: number;
  readonly unknownPerSecond: number;
}

const options = parse.options(
  {
    all: parse.callback,
    refreshEvery: parse.duration({ min: 1, likeSeconds: 999 }),
    unknownPerSecond: parse.number(
      'a whole number from 0 up',
      (n) => Number.isInteger(n) && n >= 0,
    ),
  },
  ['all'],
);

/** Parses the `knownIds` option. */
export const knownIds: Parser<KnownIdsPolicy> = (value, place) => {
  const { all, refreshEvery = 600_000, unknownPerSecond = 10 } = options(value, place);
  return { all: all!, refreshEvery, unknownPerSecond };
};

/** It needs a method whose key is made from an id. */
export function refuseMisplacedKnownIds(policy: unknown, isOfMethod: boolean, place: Place): void {
  if (!isObject(policy) || policy.knownIds === undefined) return;
  if (isOfMethod && typeof policy.key !== 'string') return;
  const problem = isOfMethod
    ? 'needs a key for each id, but `key` is fixed. Give a function of the id, or no `key`.'
    : "lists the ids of one method. Put it in that method's @HotCache or @HotCacheMany; for a " +
      'route, on the service that it calls.';
  const option = place.option ? `${place.option}.knownIds` : 'knownIds';
  throw parse.misconfigured({ ...place, option }, problem);
}
