import type { CacheType } from '../values/cache-type.interface.js';
import { isObject } from '../runtime/objects.js';
import { storeName } from '../runtime/store-name.js';
import { isAnswer } from './answers.js';
import { knownIds, type KnownIdsPolicy, refuseMisplacedKnownIds } from './known-ids.js';
import * as parse from './parsers.js';
import type { Dynamic, Parsed, Parser, Place, UserFunction } from './parsers.js';
import { type Session, session } from './scopes.js';
import { mergeTypes, types } from './types.js';

/** The most names that an entry may depend on. */
export const MAX_NAMES = 10_000;

/** A policy as the read and rebuild paths use it: checked, complete, and in milliseconds. */
export interface Policy {
  readonly strategy: 'mutex' | 'logical-expire';
  readonly ttl: Dynamic<number>;
  readonly staleTtl: number | undefined;
  readonly staleIfError: boolean;
  readonly emptyTtl: number;
  readonly jitter: number;
  readonly refreshAhead: number | 'auto';
  readonly renew: { readonly below: number; readonly maxAge: number } | undefined;
  readonly loadTimeout: number;
  readonly waitTimeout: number;
  readonly softTimeout: number | undefined;
  readonly signalOf: Dynamic<AbortSignal | undefined>;
  readonly breaker: { readonly failures: number; readonly openFor: number } | undefined;
  readonly knownIds: KnownIdsPolicy | undefined;
  readonly fallback: UserFunction | undefined;
  readonly isAnswer: (error: unknown) => unknown;
  /** Each under its name in the store. */
  readonly tags: Dynamic<readonly string[]>;
  readonly resultTags: ((self: unknown, args: readonly unknown[]) => readonly string[]) | undefined;
  /** Whether `tags` or `resultTags` is the method's own, and not from `defaults`. */
  readonly hasOwnTags: boolean;
  /** The role and the settings that a call says its connection has, sorted by their names. */
  readonly session: ((self: unknown, args: readonly unknown[]) => Session | undefined) | undefined;
  readonly version: string | undefined;
  readonly bypass: UserFunction | undefined;
  readonly types: readonly CacheType[];
  readonly memoryTtl: number;
  readonly outageTtl: number;
  readonly immutable: boolean;
  readonly verify: number;
  readonly postgres: boolean;
}

const finite = parse.duration();
const unbounded = parse.duration({ orInfinity: true });
const lifetime = parse.duration({ likeSeconds: 999 });
const longLifetime = parse.duration({ likeSeconds: 999, orInfinity: true });
const share = parse.number('a share from 0 to 1', (value) => value >= 0 && value <= 1);
const renewal = parse.options({ below: finite, maxAge: longLifetime }, ['below', 'maxAge']);

const tags: Parser<string[]> = (value, place) => {
  const list = parse.texts(value, place);
  if (list.length <= MAX_NAMES) return list.map((tag) => storeName(tag));
  const problem = `gives ${list.length} tags, over the limit of ${MAX_NAMES}. Use broader tags.`;
  throw parse.misconfigured(place, problem);
};

const breaker = parse.options({ failures: parse.count, openFor: lifetime }, [
  'failures',
  'openFor',
]);

const version: Parser<string> = (value, place) => {
  if ((typeof value === 'string' && value !== '') || Number.isFinite(value)) return String(value);
  throw parse.invalid(place, 'text or a number', value);
};

const signalOrNone: Parser<AbortSignal | undefined> = (value, place) =>
  value === undefined || value === null ? undefined : parse.abortSignal(value, place);

export const POLICY_SCHEMA = {
  strategy: parse.oneOf('mutex', 'logical-expire'),
  ttl: parse.dynamic(lifetime),
  staleTtl: longLifetime,
  staleIfError: parse.flag,
  emptyTtl: lifetime,
  jitter: share,
  refreshAhead: (value: unknown, place: Place) => (value === 'auto' ? value : finite(value, place)),
  renew: renewal as Parser<Policy['renew']>,
  loadTimeout: parse.duration({ min: 1 }),
  waitTimeout: unbounded,
  softTimeout: finite,
  signalOf: parse.computed(signalOrNone),
  breaker: breaker as Parser<Policy['breaker']>,
  knownIds,
  fallback: parse.callback,
  isAnswer: parse.callback,
  tags: parse.dynamic(tags),
  resultTags: parse.computed(tags),
  session: parse.computed(session),
  version,
  bypass: parse.callback,
  types,
  memoryTtl: finite,
  outageTtl: lifetime,
  immutable: parse.flag,
  verify: share,
  postgres: parse.flag,
};

/** The options that a user gave, checked but not yet completed. */
export type PartialPolicy = Parsed<typeof POLICY_SCHEMA>;

/** Parses a policy, and the options in `extra` beside it. */
export function policyWith<Extra extends Record<string, Parser<unknown>>>(
  extra: Extra,
): Parser<PartialPolicy & Parsed<Extra>> {
  const parsePolicy = parse.options({ ...POLICY_SCHEMA, ...extra });
  return (value, place) => {
    // `ttl: process.env.UNSET` must not quietly become the default.
    if (isObject(value) && 'ttl' in value && value.ttl === undefined) {
      finite(undefined, { ...place, option: place.option ? `${place.option}.ttl` : 'ttl' });
    }
    refuseMisplacedKnownIds(value, 'key' in extra, place);
    return parsePolicy(value, place);
  };
}

export function completePolicy(
  own: PartialPolicy,
  { defaults, lease }: { defaults: PartialPolicy; lease: number },
  owner: string,
): Policy {
  const given = { ...defaults, ...own };
  const { ttl, loadTimeout = 30_000 } = given;
  if (ttl === undefined) {
    const fix = "is missing. Give one, such as `ttl: '5m'`, here or in the module's `defaults`.";
    throw parse.misconfigured({ owner, option: 'ttl' }, fix);
  }
  return {
    strategy: given.strategy ?? 'mutex',
    ttl,
    staleTtl: given.staleTtl,
    staleIfError: given.staleIfError ?? given.softTimeout !== undefined,
    emptyTtl: given.emptyTtl ?? Math.min(30_000, typeof ttl === 'number' ? ttl : Infinity),
    jitter: given.jitter ?? 0.1,
    refreshAhead: given.refreshAhead ?? 0,
    renew: given.renew,
    loadTimeout,
    waitTimeout: given.waitTimeout ?? loadTimeout + lease,
    softTimeout: given.softTimeout,
    signalOf: given.signalOf,
    breaker: given.breaker,
    knownIds: given.knownIds,
    fallback: given.fallback,
    isAnswer: (error) => given.isAnswer?.(error) ?? isAnswer(error),
    tags: given.tags ?? [],
    resultTags: given.resultTags,
    hasOwnTags: own.tags !== undefined || own.resultTags !== undefined,
    session: given.session,
    version: given.version,
    bypass: either(defaults.bypass, own.bypass),
    types: mergeTypes(defaults.types, own.types, owner),
    memoryTtl: given.memoryTtl ?? 0,
    outageTtl: given.outageTtl ?? 0,
    immutable: given.immutable ?? false,
    verify: given.verify ?? 0,
    postgres: given.postgres ?? true,
  };
}

/** Whether an entry of this version may answer a call under the policy. */
export function acceptsVersion(policy: Policy, version: string | undefined): boolean {
  return version === policy.version;
}

/** The tags that a value gives its entry. An empty result gives none. */
export function resultTagsOf(
  { policy, self, args }: { policy: Policy; self: unknown; args: readonly unknown[] },
  value: unknown,
): readonly string[] {
  if (!policy.resultTags || value === null || value === undefined) return [];
  return policy.resultTags(self, [value, ...args]);
}

/** A method's own condition must not cancel the module's, which may stand for a transaction. */
function either(first?: UserFunction, second?: UserFunction): UserFunction | undefined {
  if (!first || !second) return first ?? second;
  return function (...args) {
    return first.apply(this, args) || second.apply(this, args);
  };
}
