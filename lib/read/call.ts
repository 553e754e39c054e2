import { CacheLoadTimeoutError } from '../errors.js';
import { type Dynamic, evaluate } from '../options/parsers.js';
import type { Policy } from '../options/policy.js';
import type { Session } from '../options/scopes.js';
import { isObject } from '../runtime/objects.js';
import type { Moment } from '../runtime/runtime.js';
import { isTagName, nameOfKey, storeName } from '../runtime/store-name.js';
import type { Meter } from '../telemetry/meter.js';
import { leadingNames } from '../validity/eviction-set.js';
import type { Sources } from '../validity/sources.js';
import type { Validity } from '../validity/validity.js';
import { abortedSignalIn, Snapshot } from '../values/arguments.js';
import { keyInAnyOrder } from '../values/default-key.js';
import type { Entry } from './entry.js';

/** What is guarded: a decorated method, a route, or the function given to `getOrLoad`. */
export interface Target {
  readonly policy: Policy;
  readonly meter: Meter;
  readonly key: Dynamic<string>;
  /** Set if its keys are made from its arguments: what each of them begins with. */
  readonly keyPrefix?: string;
  /** Set if it is one of a route's responses for a URL: the key whose eviction removes them all. */
  readonly variantOf?: string;
  /** Set if the method loads many ids at once. Each id then has a call of its own. */
  readonly batch?: Batch;
  /** Set if it builds the filter for another target's `knownIds`. */
  readonly isFilter?: boolean;
  /** Set if each call brings its own `load`. The key's text before the first `:` then names it. */
  readonly hasManySources?: boolean;
  /** What `load` gives in place of a result that belongs to one caller. */
  readonly unshared?: string;
  load(self: unknown, args: readonly unknown[], signal: () => AbortSignal): unknown;
}

export interface Batch {
  /** The most ids for one run. */
  readonly size: number;
  /** Whether the caller gets an array of rows, and not a `Map`. */
  readonly givesRows: boolean;
  /** The value for each call in a run's result, or `null`. Throws if its shape is wrong. */
  split(result: unknown, calls: readonly Call[]): unknown[];
}

/** One call of a target for one key, from its start to its answer. */
export class Call {
  readonly policy: Policy;
  readonly meter: Meter;
  readonly key: string;
  /** The name of its entry in the store: the key within its scope and its session. */
  readonly id: string;
  /** The role and settings that it says its connection has. */
  readonly session: Session | undefined;
  /** The names that an entry must have to answer it, such as its tags. */
  readonly required: readonly string[];
  /** Of the load that it was called in, which depends on its answer. */
  outer: Sources | undefined;
  /** In a batch, the id as its caller gave it. `args` may come to hold a copy. */
  readonly givenId: unknown;

  /** In a batch, the calls for all the ids that its caller asked for, by key. */
  siblings: ReadonlyMap<string, Call> | undefined;

  hasWaited = false;
  /** Whether the store has confirmed the load that answered it. */
  isConfirmed = false;
  /** What answered it: an entry that was there, a load, or its fallback. */
  source: Entry | 'own-load' | 'shared-load' | 'fallback' | undefined;
  /** What `signalOf` gave. It is asked only when the call needs a load. */
  signal: AbortSignal | undefined;
  /** `'shared'`: some argument is an object that the caller can still change. */
  argsAre: 'given' | 'own' | 'shared' = 'given';
  private allNames: readonly string[] | undefined;

  /** In a batch, `args` are the id and then those of `others`, which all its ids share. */
  constructor(
    readonly target: Target,
    readonly self: unknown,
    public args: readonly unknown[],
    readonly scope: string | null,
    readonly began: Moment,
    validity?: Validity,
    readonly others?: Snapshot,
  ) {
    this.givenId = args[0];
    this.policy = target.policy;
    this.meter = target.meter;
    this.key = evaluate(target.key, self, args);
    this.session = target.policy.session?.(self, args);
    this.id = storeName(this.key, scope, this.session);
    const tags = evaluate(target.policy.tags, self, args);
    const followed = validity?.follower?.requiredName(target.policy);
    this.required = followed === undefined ? tags : [...tags, followed];
    this.outer = validity?.sources;
  }

  /** The names of its entry that are known before the load. */
  get names(): readonly string[] {
    if (this.allNames) return this.allNames;
    const { target, scope, required } = this;
    const { keyPrefix, variantOf } = target;
    let names = keyPrefix === undefined ? [] : leadingNames(keyPrefix, this.args, scope);
    if (variantOf !== undefined) names = [...names, nameOfKey(storeName(variantOf, scope))];
    if (this.isVariant) names = [...names, this.keyName];
    return (this.allNames = required.length > 0 ? [...required, ...names] : names);
  }

  /** Whether its key has other entries too: for other sessions, or other orders of some fields. */
  get isVariant(): boolean {
    return this.session !== undefined || keyInAnyOrder(this.key) !== this.key;
  }

  /** The name whose eviction removes all the entries of its key. */
  get keyName(): string {
    return nameOfKey(storeName(keyInAnyOrder(this.key), this.scope));
  }

  /** Whether the method's own options give its entry a tag. Those of `defaults` do not count. */
  get isTagged(): boolean {
    const { hasOwnTags, resultTags } = this.policy;
    return hasOwnTags && (resultTags !== undefined || this.required.some(isTagName));
  }

  /** Makes the load that it was called in depend on its key and its names. */
  tellOuter(): void {
    this.outer?.add([nameOfKey(this.id), ...this.names]);
  }

  /** The caller's own signal, if it has aborted. */
  get abortedSignal(): AbortSignal | undefined {
    return this.signal?.aborted ? this.signal : abortedSignalIn(this.args);
  }

  /** A batch has asked once for all its ids. */
  askForSignal(): void {
    if (!this.target.batch) this.signal ??= evaluate(this.policy.signalOf, this.self, this.args);
  }

  /** Whether its caller's abort may be why its load failed. A load that hung was not aborted. */
  mayHaveAborted(error: unknown): boolean {
    return !(error instanceof CacheLoadTimeoutError) && this.abortedSignal !== undefined;
  }

  /** Takes a copy of the arguments. Call it before the caller can run again. */
  keepArguments(): void {
    if (this.argsAre !== 'given') return;
    const { args, others } = this;
    const own = others ? args.slice(0, 1) : args;
    const snapshot = own.some(isObject) ? new Snapshot(own) : undefined;
    if (snapshot) this.args = [...snapshot.args, ...(others?.args ?? [])];
    this.argsAre =
      snapshot?.isComplete === false || others?.isComplete === false ? 'shared' : 'own';
  }

  /** The same call for a background load, which must not change what answered this one. */
  forRefresh(): Call {
    this.keepArguments();
    return Object.assign(Object.create(Call.prototype) as Call, this, { outer: undefined });
  }
}

/** The key that a call's arguments make now, or `''` if they make none. */
export function currentKey({ argsAre, key, target, self, args }: Call): string {
  try {
    return argsAre === 'own' ? key : evaluate(target.key, self, args);
  } catch {
    return '';
  }
}
