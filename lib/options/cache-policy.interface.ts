/* eslint-disable @typescript-eslint/no-explicit-any -- a policy for no method in particular fits all */
import type { Observable } from 'rxjs';
import type { CacheType } from '../values/cache-type.js';

/** Milliseconds as a number, or text such as `'500ms'`, `'30s'`, `'5 min'`, `'1H'` or `'60000'`. */
export type Duration = number | string;

/**
 * How values are cached. `Args` are the guarded method's parameters (`[key]` for `getOrLoad`),
 * and `Value` is its result.
 */
export interface CachePolicy<Args extends unknown[] = any[], Value = any, This = any> {
  /**
   * `'mutex'`: an expired value is not served, and callers wait for the one load.
   * `'logical-expire'`: it is served at once, while one background load refreshes it.
   * @default 'mutex'
   */
  strategy?: 'mutex' | 'logical-expire';
  /**
   * How long a value is fresh; `0` stores nothing. A function never sees an empty result.
   * Required, here or in the module's `defaults`.
   */
  ttl?: Duration | ((value: NonNullable<Value>) => Duration);
  /**
   * How long after `ttl` an expired value may still be served. `Infinity`: no physical expiry.
   * @default the larger of `ttl` and one minute
   */
  staleTtl?: Duration;
  /**
   * Under `'mutex'`, serve the expired value when the load fails or the wait times out.
   * @default false, or true with `softTimeout`
   */
  staleIfError?: boolean;
  /**
   * The `ttl` of `null`, `undefined` and a thrown `NotFoundException`. `0`: not cached.
   * @default 30 seconds, or a fixed `ttl` if that is less
   */
  emptyTtl?: Duration;
  /**
   * Each write shortens its `ttl` by a random share up to this, so keys do not expire together.
   * @default 0.1
   */
  jitter?: number | string;
  /**
   * A hit with less freshness left than this starts one background load. `'auto'` picks the
   * moment at random, from how long the last load took.
   */
  refreshAhead?: Duration;
  /** A hit with less than `below` left extends the entry by `ttl`, up to `maxAge` from its load. */
  renew?: { below: Duration; maxAge: Duration };
  /**
   * The longest a load may run. Then its signal aborts and its lock is freed.
   * @default '30s'
   */
  loadTimeout?: Duration;
  /**
   * The longest a call waits for another call's load or for a load slot. `0` fails fast.
   * @default `loadTimeout` plus one lease
   */
  waitTimeout?: Duration;
  /**
   * Under `'mutex'`, a call that has an expired value within `staleTtl` takes it after waiting this
   * long. The load goes on.
   */
  softTimeout?: Duration;
  /** The caller's signal. When it aborts, that call stops waiting and rejects with its reason. */
  signalOf?: (this: This, ...args: Args) => AbortSignal | undefined;
  /**
   * After `failures` failed loads in a row, this process starts no load of the method for `openFor`,
   * and then lets one try. Calls get a stale value, their `fallback` or `CacheLoadRefusedError`.
   * Each scope counts by itself, and so does each text before the first `:` of `getOrLoad`'s keys.
   * Input that the database refuses is not counted.
   */
  breaker?: { failures: number | string; openFor: Duration };
  /** Answers when the load or the wait failed and no stale value may be served. Never cached. */
  fallback?: (this: This, error: unknown, ...args: Args) => Value | Promise<Value>;
  /**
   * Picks out errors that are the origin's answer, not an outage. They are never masked.
   * Return `undefined` to leave an error to the default.
   * @default an ORM's not-found error, or a 4xx other than 408 and 429, in any protocol
   */
  isAnswer?: (error: unknown) => boolean | undefined;
  /** Labels for `evictTags`, at most 10,000 on an entry. */
  tags?: string | readonly string[] | ((this: This, ...args: Args) => readonly string[]);
  /** More tags, that only the value can name: one for each row of a list, say. */
  resultTags?: (this: This, value: NonNullable<Value>, ...args: Args) => readonly string[];
  /** `false`: the entry does not follow the module's `postgres`, and has only its `ttl` and tags. */
  postgres?: boolean;
  /**
   * The role and the settings that the method's queries run with, for row-level security:
   * `(id) => ({ role: 'member', 'app.tenant': id })`. The values join the key. A load is stored
   * only if its connection had them. Return `{}` where the result depends on none.
   */
  session?: (
    this: This,
    ...args: Args
  ) => Readonly<Record<string, string | number | bigint | boolean | null>>;
  /**
   * Names the value's shape. An entry of another version, or of none, is a miss. Without it, a
   * method with a default key misses entries from other source text of its class or its `types`.
   */
  version?: string | number;
  /** When it returns true, the method runs and nothing is read or stored: for transactions. */
  bypass?: (this: This, ...args: Args) => boolean;
  /** Classes that values may hold, at any depth. Added to those in `defaults`. */
  types?: readonly CacheType[];
  /** Also keep the value in process memory, this long at most and never past its freshness. */
  memoryTtl?: Duration;
  /**
   * While Redis is unreachable, serve what this process last read or loaded, for this long and
   * never past its `ttl`. An eviction that the process cannot hear does not drop it.
   */
  outageTtl?: Duration;
  /**
   * Callers share one deep-frozen value, in place of a copy each.
   * @default false
   */
  immutable?: boolean;
  /**
   * Finds forgotten evictions. This share of hits, 0 to 1, is checked against the method in the
   * background, once a second at most. A difference is logged and emitted as a `mismatch` event.
   * @default 0
   */
  verify?: number | string;
}

/** Which ids exist, so that a flood of other ids cannot reach the database. */
export interface KnownIdsOptions<Id = any, This = any> {
  /**
   * Gives every id that exists, 5,000,000 at most. It runs in the background, once for the fleet
   * and for each scope. While it has not run, or if it fails, every id is known.
   */
  all: (this: This) => Ids<Id> | PromiseLike<Ids<Id>>;
  /**
   * How old the list may grow before a miss has it made again.
   * @default '10m'
   */
  refreshEvery?: Duration;
  /**
   * How many other ids each process loads in a second for a scope, behind all other loads. The rest
   * get their `fallback` or `CacheLoadRefusedError`, and are never called missing.
   * @default 10
   */
  unknownPerSecond?: number | string;
}

/** A number and its text are the same id. */
type Ids<Id> = (Iterable<Spelling<Id>> & object) | AsyncIterable<Spelling<Id>>;
type Spelling<Id> = Id extends string | number | bigint ? string | number | bigint : Id | string;

/** The options of `@HotCache`: a policy, and how the key is made. */
export interface HotCacheOptions<
  Args extends unknown[] = any[],
  Value = any,
  This = any,
> extends CachePolicy<Args, Value, This> {
  /**
   * The whole key, as `evict` takes it.
   * @default the class, the method and a canonical form of the arguments
   */
  key?: string | ((this: This, ...args: Args) => string);
  /** Rations the loads of ids that are not known to exist. The id is the first argument. */
  knownIds?: KnownIdsOptions<Args[0], This>;
}

/** A policy for many ids at once. Its functions get one id, but for the two that see the whole call. */
export interface BatchPolicy<
  Id = any,
  Others extends unknown[] = any[],
  Value = any,
  This = any,
> extends Omit<
  CachePolicy<[id: Id, ...others: Others], Value, This>,
  'bypass' | 'signalOf' | 'fallback'
> {
  /**
   * The most ids for one run of the method.
   * @default 500
   */
  maxBatch?: number | string;
  /** When it returns true, the method runs and nothing is read or stored: for transactions. */
  bypass?: (this: This, ids: readonly Id[], ...others: Others) => boolean;
  /** The caller's signal. When it aborts, that call stops waiting and rejects with its reason. */
  signalOf?: (this: This, ids: readonly Id[], ...others: Others) => AbortSignal | undefined;
  /** Answers for one id when its load failed. With `null`, the id is left out. Never cached. */
  fallback?: (
    this: This,
    error: unknown,
    id: Id,
    ...others: Others
  ) => Value | null | undefined | Promise<Value | null | undefined>;
}

/** The options of `@HotCacheMany`. `Value` is that of one id. */
export interface HotCacheManyOptions<
  Id = any,
  Others extends unknown[] = any[],
  Value = any,
  This = any,
> extends BatchPolicy<Id, Others, Value, This> {
  /** The whole key of one id, as `evict` takes it. */
  key: (this: This, id: Id, ...others: Others) => string;
  /** The id of a row, for a method that returns an array. Without it, the method returns a `Map`. */
  idOf?: (this: This, row: Value) => Id | string | number | bigint;
  /** Rations the loads of ids that are not known to exist. */
  knownIds?: KnownIdsOptions<Id, This>;
}

type Names = string | readonly string[];

/** Any array. Written so, TypeScript 5.1 reads `[row.id]` as a tuple while it still infers `Of`. */
// eslint-disable-next-line @typescript-eslint/no-redundant-type-constituents
type Tuple = readonly [] | readonly unknown[];

/** For some methods of `Of`, the arguments of one call. */
type CallsOf<Of> =
  IsUnknown<Of> extends true
    ? Record<string, Tuple | undefined>
    : { [Name in AsyncMethodName<Of>]?: Readonly<Leading<ArgsOf<Of[Name]>>> };

/** For some methods of `Of`, a function from `Args` to the arguments of one call. */
type CallsFrom<Args extends unknown[], This, Of> =
  IsUnknown<Of> extends true
    ? Record<string, ((this: This, ...args: Args) => readonly unknown[]) | undefined>
    : {
        [Name in AsyncMethodName<Of>]?: (
          this: This,
          ...args: Args
        ) => Readonly<Leading<ArgsOf<Of[Name]>>>;
      };

/** The options of `@HotCacheEvict`. Without any, the method calls `evictAfter`. */
export interface HotCacheEvictOptions<
  Args extends unknown[] = any[],
  Result = any,
  This = any,
  Of = This,
> {
  /**
   * The calls of cached methods to evict. Each function turns this method's arguments into that
   * method's: `{ findOne: (id) => [id] }`. With default keys the first arguments are enough, and
   * `[]` evicts the whole method.
   */
  methods?: CallsFrom<Args, This, NoInfer<Of>>;
  /**
   * The class that has the `methods`: `() => ProductService`.
   * @default this method's own
   */
  of?: () => ClassOf<Of>;
  /** The key or keys to evict. */
  key?: Names | ((this: This, ...args: Args) => Names);
  /** The tag or tags to evict. */
  tags?: Names | ((this: This, ...args: Args) => Names);
  /**
   * More to evict, that only the result can name. For the empty entry of a new row's id:
   * `(row) => ({ methods: { findOne: [row.id] } })`.
   */
  fromResult?: (
    this: This,
    result: Result,
    ...args: Args
  ) => { methods?: CallsOf<NoInfer<Of>>; key?: Names; tags?: Names } | null | undefined;
}

/** Names the scope of an operation on keys. */
export interface ScopeOptions {
  /** Used in place of what the module's `scope` function returns. `null` is the shared scope. */
  scope?: string | null;
}

/** TypeScript's own `NoInfer` came in 5.4, and an application on Nest 10 may have 5.1. */
export type NoInfer<T> = [T][T extends unknown ? 0 : never];

export type AsyncMethod = (...args: any[]) => PromiseLike<any> | Observable<any>;

export type ArgsOf<Method> = [Method] extends [(...args: infer Args) => unknown] ? Args : any[];

/** A method's arguments, or only the first of them. */
export type Leading<Args extends unknown[]> = number extends Args['length']
  ? Args | []
  : Args extends [...infer Start, unknown?]
    ? Args | (Args['length'] extends 0 ? [] : Leading<Start>)
    : Args;

type ValueOf<Result> = Result extends Observable<infer Value> ? Value : Awaited<Result>;

export type ResultOf<Method> = Method extends (...args: any[]) => infer Result
  ? ValueOf<Result>
  : any;

/** The names of the methods that could be cached. */
export type AsyncMethodName<Instance> = {
  [Name in keyof Instance]-?: Instance[Name] extends AsyncMethod ? Name : never;
}[keyof Instance];

/** A class, which may be abstract or generic. */
export interface ClassOf<Instance> {
  readonly prototype: Instance;
}

/** Whether the class is out of sight. Under `applyDecorators`, it is inferred as a function. */
export type IsUnknown<Instance> = unknown extends Instance
  ? true
  : keyof CallableFunction extends keyof Instance
    ? true
    : false;

/** Inferred through this type, `this` becomes a plain object type, whose methods can be checked. */
export type MembersOf<Instance> = { [Name in keyof Instance]: Instance[Name] };
