import type { EnvelopeSerializer } from '../values/envelope.serializer.js';
import { isNotFound } from '../options/answers.js';
import { evaluate } from '../options/parsers.js';
import { acceptsVersion } from '../options/policy.js';
import type { Settings } from '../options/settings.js';
import type { Store } from '../store/store.interface.js';
import type { Call, Target } from '../read/call.js';
import { nameOfKey } from '../runtime/store-name.js';
import type { Telemetry } from '../telemetry/telemetry.js';
import { EvictionSet, type KeyOperation } from '../validity/eviction-set.js';
import type { Validity } from '../validity/validity.js';
import type { Setter } from './setter.js';
import { answerEach, type Guard, resultOf } from './guard.js';
import { type CacheInspection, inspect } from '../read/inspect.js';
import { inSets, type Invalidator } from '../validity/invalidator.js';
import type { ReadPath } from './read-path.js';
import { requireScope, type Scope } from '../options/scopes.js';

/** The entries that one call of a target would read: one, or one for each id of a batch. */
export interface Address {
  /** Names the operation in errors. */
  readonly owner: string;
  readonly target: Target;
  readonly self: unknown;
  readonly args: readonly unknown[];
  readonly scope?: Scope;
}

export interface Peeked<T = unknown> {
  value: T;
  /** Whether it is past its `ttl`, or was marked by `expire`. */
  stale: boolean;
}

interface Parts {
  readonly settings: Settings;
  readonly store: Store;
  readonly serializer: EnvelopeSerializer;
  readonly guard: Guard;
  readonly reads: ReadPath;
  readonly invalidator: Invalidator;
  readonly setter: Setter;
  readonly telemetry: Telemetry;
  readonly validity: Validity;
}

/** All that can be done with a target's entries, other than to call it. */
export class Operations {
  constructor(private readonly parts: Parts) {}

  /** It asks no option but `key`: the others may need an instance that the caller does not have. */
  keys({ target, self, args }: Address): string[] {
    if (!target.batch) return [evaluate(target.key, self, args)];
    const [ids, ...others] = args as [unknown[], ...unknown[]];
    return [...new Set(ids.map((id) => evaluate(target.key, self, [id, ...others])))];
  }

  async invalidate(operation: KeyOperation, address: Address): Promise<void> {
    const { settings, invalidator } = this.parts;
    if (!settings.enabled) return;
    await invalidator.now(this.evictionsOf(operation, address));
  }

  /** With default keys, those of every call that begins with the arguments. */
  evictionsOf(operation: KeyOperation, address: Address): EvictionSet {
    const { target, args } = address;
    const keys = this.keys(address);
    const evictions = new EvictionSet();
    if (keys.length === 0) return evictions;
    const scope = this.scopeOf(address);
    evictions.addKeys(operation, keys, scope);
    const { keyPrefix } = target;
    if (keyPrefix !== undefined) return evictions.addCalls(operation, keyPrefix, args, scope);
    if (keys[0]!.includes('undefined') && !args.includes(undefined)) this.warnOfKey(address);
    return evictions;
  }

  /** Of a batch, nothing unless every id has an entry. */
  async peek(address: Address): Promise<Peeked | undefined> {
    if (!this.parts.settings.enabled || this.isBypassed(address)) return undefined;
    const calls = this.callsOf(address);
    const found = await this.aside(() => answerEach(calls, (call) => this.parts.reads.peek(call)));
    if (!found.every((one) => one !== undefined)) return undefined;
    const values = found.map(({ value }) => value);
    return {
      value: resultOf(address.target, calls, values),
      stale: found.some((one) => one.stale),
    };
  }

  async set(address: Address, value: unknown): Promise<void> {
    const { settings, setter } = this.parts;
    if (!settings.enabled) return;
    // Inside a transaction the value may be rolled back, and the old one may not be kept either.
    if (this.isBypassed(address)) return this.invalidate('evict', address);
    const calls = this.callsOf(address);
    if (calls.length === 0) return;
    const values = address.target.batch?.split(value, calls) ?? [value];
    const writes = calls.map((call, index) => () => setter.set(call, values[index]));
    await this.evictOtherSessions(calls);
    await this.aside(() => inSets(writes, (set) => Promise.all(set.map((write) => write()))));
  }

  /** Where nothing may be stored, it evicts, as `set` does. */
  async refresh(address: Address): Promise<unknown> {
    const { settings, guard, reads, store, telemetry } = this.parts;
    const { target, self, args } = address;
    if (!settings.enabled || this.isBypassed(address)) {
      await this.invalidate('evict', address);
      return guard.runUncached(target, self, args);
    }
    const calls = this.callsOf(address);
    const reload = async (call: Call): Promise<unknown> => {
      const [result] = await Promise.allSettled([reads.reload(call)]);
      const hasFailed = result.status === 'rejected' && !isNotFound(result.reason);
      // A result that was not stored must not leave the old one in its place.
      const action = call.isConfirmed || hasFailed ? 'keep' : 'evict';
      await store
        .evict([nameOfKey(call.id)], action)
        .catch((error) => telemetry.error('evict', error, call));
      if (result.status === 'rejected') throw result.reason;
      return result.value;
    };
    await this.evictOtherSessions(calls).catch((error) =>
      telemetry.error('evict', error, target.meter),
    );
    return resultOf(target, calls, await this.aside(() => answerEach(calls, reload)));
  }

  /** Of the first id, in a batch. With `asCalled`, an entry that the call could not use is missing. */
  async inspect(address: Address, asCalled: boolean): Promise<CacheInspection> {
    const { settings, store, serializer } = this.parts;
    if (!settings.enabled) return { state: 'missing', loading: false };
    const { id, required, policy } = this.callsOf(address)[0]!;
    const found = await this.aside(() =>
      inspect(store, id, (text) => serializer.unpack(text), policy),
    );
    const has = (name: string): unknown =>
      found.tags?.includes(name) || found.dependsOn?.includes(name.slice(1));
    const fits = acceptsVersion(policy, found.version) && required.every(has);
    return fits || !asCalled ? found : { ...found, state: 'missing' };
  }

  /** A new value is known for one session only. The entries of the others must not outlive it. */
  private async evictOtherSessions(calls: Call[]): Promise<void> {
    const names = calls.filter(({ session }) => session).map(({ keyName }) => keyName);
    if (names.length > 0) await this.aside(() => this.parts.validity.evict(names));
  }

  private aside<T>(work: () => Promise<T>): Promise<T> {
    return this.parts.validity.aside(work);
  }

  private warnOfKey({ owner }: Address): void {
    const advice = 'A method with a `key` is evicted by that key, so give all its arguments.';
    this.parts.telemetry.warn(
      `key ${owner}`,
      () => `${owner}: the key has "undefined" in it. ${advice}`,
    );
  }

  private callsOf(address: Address): Call[] {
    const { target, self, args } = address;
    const calls = this.parts.guard.callsOf(target, self, args, this.scopeOf(address));
    for (const call of calls) call.keepArguments();
    return calls;
  }

  private scopeOf({ owner, scope }: Address): Scope {
    return requireScope(this.parts.settings, owner, scope);
  }

  private isBypassed({ target, self, args }: Address): boolean {
    return this.parts.guard.reasonToBypass(target, self, args) !== undefined;
  }
}
