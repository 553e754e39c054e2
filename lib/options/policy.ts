import { isObject } from '../runtime/objects.js';
import { storeName } from '../runtime/store-name.js';
import { codecAdvice, libraryAdvice } from '../values/refusal.js';
import { type CacheType, classOf, isCodec } from '../values/cache-type.js';
import { hasPrivateState } from '../values/hidden-state.js';
import { isAnswer } from './answers.js';
import * as parse from './parsers.js';
import { type Parser, type Place, type UserFunction, or } from './parsers.js';
import { session } from './scopes.js';

/** The most names that an entry may depend on. */
export const MAX_NAMES = 10_000;

const finite = parse.duration();
const lifetime = parse.duration({ likeSeconds: 999 });
const longLifetime = parse.duration({ likeSeconds: 999, orInfinity: true });
const share = parse.number('a share from 0 to 1', (value) => value >= 0 && value <= 1);

/** Each under its name in the store. */
const tags: Parser<readonly string[]> = (value, place) => {
  const list = parse.texts(value, place);
  if (list.length <= MAX_NAMES) return list.map((tag) => storeName(tag));
  const problem = `gives ${list.length} tags, over the limit of ${MAX_NAMES}. Use broader tags.`;
  throw parse.misconfigured(place, problem);
};

const version: Parser<string> = (value, place) => {
  if ((typeof value === 'string' && value !== '') || Number.isFinite(value)) return String(value);
  throw parse.invalid(place, 'text or a number', value);
};

const signalOrNone: Parser<AbortSignal | undefined> = (value, place) =>
  value === undefined || value === null ? undefined : parse.abortSignal(value, place);

const types: Parser<readonly CacheType[]> = (value, place) => {
  if (!Array.isArray(value)) throw parse.invalid(place, 'an array of classes', value);
  const listed = value.map((type, at) => cacheType(type, { ...place, option: `types[${at}]` }));
  return oneForEachName(listed, place.owner);
};

const ration = parse.number('a whole number from 0 up', (n) => Number.isInteger(n) && n >= 0);
const knownIds = {
  all: parse.callback,
  refreshEvery: or(parse.duration({ min: 1, likeSeconds: 999 }), 600_000),
  unknownPerSecond: or(ration, 10),
};

const SCHEMA = {
  strategy: or(parse.oneOf('mutex', 'logical-expire'), 'mutex'),
  ttl: parse.dynamic(lifetime),
  staleTtl: longLifetime,
  staleIfError: parse.flag,
  emptyTtl: lifetime,
  jitter: or(share, 0.1),
  refreshAhead: or((value, place) => (value === 'auto' ? value : finite(value, place)), 0),
  renew: parse.complete({ below: finite, maxAge: longLifetime }, ['below', 'maxAge']),
  loadTimeout: or(parse.duration({ min: 1 }), 30_000),
  waitTimeout: parse.duration({ orInfinity: true }),
  softTimeout: finite,
  signalOf: parse.computed(signalOrNone),
  breaker: parse.complete({ failures: parse.count, openFor: lifetime }, ['failures', 'openFor']),
  knownIds: parse.complete(knownIds, ['all']),
  fallback: parse.callback,
  isAnswer: parse.callback,
  tags: or(parse.dynamic(tags), []),
  resultTags: parse.computed(tags),
  session: parse.computed(session),
  version,
  bypass: parse.callback,
  types: or(types, []),
  memoryTtl: or(finite, 0),
  outageTtl: or(lifetime, 0),
  immutable: or(parse.flag, false),
  verify: or(share, 0),
  postgres: or(parse.flag, true),
};
const DEFAULTS = { ...parse.defaultsOf(SCHEMA), hasOwnTags: false };

/** The options that a user gave, checked but not yet completed. */
export type PartialPolicy = parse.Parsed<typeof SCHEMA>;

/** Those whose default depends on another option. */
type Derived = 'ttl' | 'staleIfError' | 'emptyTtl' | 'waitTimeout' | 'isAnswer';

/** A policy as the read and rebuild paths use it: checked, complete, and in milliseconds. */
export interface Policy extends Readonly<parse.Complete<typeof SCHEMA, Derived>> {
  /** Whether `tags` or `resultTags` is the method's own, and not from `defaults`. */
  readonly hasOwnTags: boolean;
}

const FIXED_KEY =
  'needs a key for each id, but `key` is fixed. Give a function of the id, or no `key`.';
const NO_METHOD =
  "lists the ids of one method. Put it in that method's @HotCache or @HotCacheMany; for a " +
  'route, on the service that it calls.';

/** Parses a policy, and the options in `extra` beside it. */
export function policyWith<Extra extends Record<string, Parser<unknown>>>(
  extra: Extra,
): Parser<PartialPolicy & parse.Parsed<Extra>> {
  const parsePolicy = parse.options({ ...SCHEMA, ...extra });
  return (value, place) => {
    const at = (name: string): Place => ({
      ...place,
      option: place.option ? `${place.option}.${name}` : name,
    });
    const given = isObject(value) ? value : {};
    // `ttl: process.env.UNSET` must not quietly become the default.
    if ('ttl' in given && given.ttl === undefined) finite(undefined, at('ttl'));
    if (given.knownIds !== undefined && (!('key' in extra) || typeof given.key === 'string')) {
      throw parse.misconfigured(at('knownIds'), 'key' in extra ? FIXED_KEY : NO_METHOD);
    }
    return parsePolicy(value, place);
  };
}

export function completePolicy(
  own: PartialPolicy,
  { defaults, lease }: { defaults: PartialPolicy; lease: number },
  owner: string,
): Policy {
  const policy = Object.assign({ ...DEFAULTS }, defaults, own);
  const { ttl, isAnswer: isOwnAnswer } = policy;
  if (ttl === undefined) {
    const fix = "is missing. Give one, such as `ttl: '5m'`, here or in the module's `defaults`.";
    throw parse.misconfigured({ owner, option: 'ttl' }, fix);
  }
  policy.staleIfError ??= policy.softTimeout !== undefined;
  policy.emptyTtl ??= Math.min(30_000, typeof ttl === 'number' ? ttl : Infinity);
  policy.waitTimeout ??= policy.loadTimeout + lease;
  policy.isAnswer = (error) => isOwnAnswer?.(error) ?? isAnswer(error);
  policy.hasOwnTags = own.tags !== undefined || own.resultTags !== undefined;
  policy.bypass = either(defaults.bypass, own.bypass);
  if (defaults.types && own.types)
    policy.types = oneForEachName([...defaults.types, ...own.types], owner);
  return policy as Policy;
}

/** Begins a version that was made from source text, as no `version` was given. */
export const SOURCE_VERSION = '~source';

/**
 * Whether an entry of this version may answer a call under the policy. A version from source text
 * also fits none, as that of `cache.set` and `cache.peek` on the method's key.
 */
export function acceptsVersion({ version: own }: Policy, version: string | undefined): boolean {
  if (version === own) return true;
  return (
    (own === undefined || version === undefined) && (own ?? version)!.startsWith(SOURCE_VERSION)
  );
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

const codec = parse.options(
  { name: parse.text, type: parse.callback, encode: parse.callback, decode: parse.callback },
  ['name', 'type', 'encode', 'decode'],
);

function cacheType(value: unknown, place: Place): CacheType {
  if (isObject(value)) return codec(value, place) as CacheType;
  if (typeof value !== 'function' || !value.prototype || !value.name) {
    throw parse.invalid(place, 'a named class or { name, type, encode, decode }', value);
  }
  if (hasPrivateState(value.prototype as object)) {
    const { name, line, fix } = libraryAdvice(value.prototype as object) ?? codecAdvice(value.name);
    const listing = line ? `List it as ${line(name)}.` : `It is ${name}.`;
    throw parse.misconfigured(place, `has private or native state. ${listing} ${fix ?? ''}`.trim());
  }
  return value;
}

/** The name is all that an entry keeps of a class. */
function oneForEachName(listed: readonly CacheType[], owner: string): CacheType[] {
  const byName = new Map<string, CacheType>();
  for (const type of listed) {
    const rival = byName.get(type.name);
    if (rival && (classOf(rival) !== classOf(type) || isCodec(rival) !== isCodec(type))) {
      const fix = 'Give one its own name: { name, type, encode, decode }.';
      throw parse.misconfigured({ owner, option: 'types' }, `lists ${type.name} twice. ${fix}`);
    }
    byName.set(type.name, type);
  }
  return [...byName.values()];
}
