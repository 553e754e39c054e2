import { CacheConfigError, CacheUnavailableError } from '../errors.js';
import { kindOf } from '../flight/entry-builder.js';
import type { FlightParts } from '../flight/load.js';
import { isNotFound } from '../options/answers.js';
import { evaluate } from '../options/parsers.js';
import { acceptsVersion, resultTagsOf } from '../options/policy.js';
import { requireScope, type Scope } from '../options/scopes.js';
import type { Call } from '../read/call.js';
import { isFresh } from '../read/freshness.js';
import { type CacheInspection, inspect } from '../read/inspect.js';
import { Batcher } from '../runtime/batcher.js';
import { nameOfKey } from '../runtime/store-name.js';
import type { Stamps } from '../store/load-store.interface.js';
import type { Write } from '../store/store.interface.js';
import type { EvictionSet, KeyOperation } from '../validity/eviction-set.js';
import { hasAll } from '../validity/fence.js';
import type { Invalidator } from '../validity/invalidator.js';
import { inSets } from '../validity/validity.js';
import { answerEach, callsOf, type Request, resultOf } from './calls.js';
import { type ReadPath, tellOuterOfEntry } from './read-path.js';
import { runUncached } from './uncached.js';

const UNFOLLOWED =
  '`set` only evicted the entry, as no query shows which rows its value came from. Use ' +
  '`refresh`, or give the method `postgres: false` to rely on its ttl and tags.';
const UNDEFINED_KEY =
  'the key has "undefined" in it. A method with a `key` is evicted by that key, so give all its arguments.';

export interface Address extends Request {
  /** Names the operation in errors. */
  readonly owner: string;
  readonly scope?: Scope;
}

export interface Peeked<T = unknown> {
  value: T;
  /** Whether it is past its `ttl`, or was marked by `expire`. */
  stale: boolean;
}

/** All that can be done with a target's entries, other than to call it. */
export class Operations {
  constructor(
    private readonly parts: FlightParts,
    private readonly reads: ReadPath,
    private readonly invalidator: Invalidator,
  ) {}

  /** It asks no option but `key`: the others may need an instance that the caller does not have. */
  keys({ target, self, args }: Address): string[] {
    if (!target.batch) return [evaluate(target.key, self, args)];
    const [ids, ...others] = args as [unknown[], ...unknown[]];
    return [...new Set(ids.map((id) => evaluate(target.key, self, [id, ...others])))];
  }

  invalidate(operation: KeyOperation, address: Address): Promise<void> {
    return this.invalidator.now((evictions) => this.addTo(evictions, operation, address));
  }

  /** With default keys, it names every call that begins with the arguments. */
  addTo(evictions: EvictionSet, operation: KeyOperation, address: Address): void {
    const { owner, target, args } = address;
    const keys = this.keys(address);
    if (keys.length === 0) return;
    const scope = requireScope(this.parts.settings, owner, address.scope);
    evictions.addKeys(operation, keys, scope);
    if (target.keyPrefix !== undefined) {
      evictions.addCalls(operation, target.keyPrefix, args, scope);
    } else if (keys[0]!.includes('undefined') && !args.includes(undefined)) {
      this.parts.telemetry.warn(`key ${owner}`, () => `${owner}: ${UNDEFINED_KEY}`);
    }
  }

  /** Of a batch, nothing unless every id has an entry. */
  async peek(address: Address): Promise<Peeked | undefined> {
    if (this.isBypassed(address)) return undefined;
    const calls = this.callsOf(address);
    const found = await this.parts.validity.aside(() =>
      answerEach(calls, (call) => this.peekOne(call)),
    );
    if (!found.every((one) => one !== undefined)) return undefined;
    const value = resultOf(
      address.target,
      calls,
      found.map(({ value }) => value),
    );
    return { value, stale: found.some(({ stale }) => stale) };
  }

  async set(address: Address, value: unknown): Promise<void> {
    // Inside a transaction the value may be rolled back, and the old one may not be kept either.
    if (this.isBypassed(address)) return this.invalidate('evict', address);
    const calls = this.callsOf(address);
    if (calls.length === 0) return;
    const values = address.target.batch?.split(value, calls) ?? [value];
    const setEach = (set: number[]): Promise<unknown> =>
      Promise.all(set.map((at) => this.setOne(calls[at]!, values[at])));
    await this.parts.validity.aside(async () => {
      await this.evictVariants(calls);
      await inSets([...calls.keys()], setEach);
    });
  }

  /** Where nothing may be stored, it evicts, as `set` does. */
  async refresh(address: Address): Promise<unknown> {
    const { store, runtime, telemetry, validity } = this.parts;
    if (this.isBypassed(address)) {
      await this.invalidate('evict', address);
      return runUncached(address, address.scope, this.parts);
    }
    const calls = this.callsOf(address);
    const report = (error: unknown): void => telemetry.error('evict', error, calls[0]);
    // Each key's name is evicted when its load ends, for the entries that were built from it.
    const [keeping, evicting] = (['keep', 'evict'] as const).map(
      (action) =>
        new Batcher(runtime, (names: string[]) =>
          store
            .evict(names, action)
            .catch(report)
            .then(() => names),
        ),
    );
    const reload = async (call: Call): Promise<unknown> => {
      const [result] = await Promise.allSettled([this.reads.answer(call, 'reload')]);
      const hasFailed = result.status === 'rejected' && !isNotFound(result.reason);
      // A result that was not stored must not leave the old one in its place.
      await (call.isConfirmed || hasFailed ? keeping : evicting)!.add(nameOfKey(call.id));
      if (result.status === 'rejected') throw result.reason;
      return result.value;
    };
    return validity.aside(async () => {
      await this.evictVariants(calls).catch(report);
      return resultOf(address.target, calls, await answerEach(calls, reload));
    });
  }

  /** Of the first id, in a batch. With `asCalled`, an entry that the call could not use is missing. */
  async inspect(address: Address, asCalled: boolean): Promise<CacheInspection> {
    const { settings, store, serializer, validity } = this.parts;
    if (!settings.enabled) return { state: 'missing', loading: false };
    const { id, required, policy } = this.callsOf(address)[0]!;
    const found = await validity.aside(() => inspect(store, id, serializer, policy));
    const has = (name: string): unknown =>
      found.tags?.includes(name) || found.dependsOn?.includes(name.slice(1));
    const fits = acceptsVersion(policy, found.version) && required.every(has);
    return fits || !asCalled ? found : { ...found, state: 'missing' };
  }

  private async peekOne(call: Call): Promise<Peeked | undefined> {
    const { reader } = this.parts;
    const { policy, target } = call;
    call.tellOuter();
    const { entry, found, at } = await reader.read(call);
    if (!entry || found !== 'entry') return undefined;
    const isNotFound = entry.envelope.kind === 'not-found';
    const stale = !isFresh(entry.envelope, at, policy);
    // A batch reads a 404 as a missing row.
    if ((isNotFound && (stale || !target.batch)) || !reader.fits(call, entry)) return undefined;
    if (call.outer) tellOuterOfEntry(call, entry, stale ? 'stale' : 'fresh');
    return { value: isNotFound ? null : entry.open(policy.types).take(policy.immutable), stale };
  }

  /** Whatever goes wrong, the value that it was to replace does not stay. */
  private async setOne(call: Call, value: unknown): Promise<void> {
    const { store } = this.parts;
    // An envelope's times are on the store's clock, which is known once it is open.
    await store.open();
    let write: Write | undefined;
    try {
      write = await this.prepare(call, value);
    } finally {
      await (write ? store.set(call.id, write) : store.evict([nameOfKey(call.id)]));
    }
  }

  /** Nothing if a follower could never evict the entry, as it cannot know what the value is from. */
  private async prepare(call: Call, value: unknown): Promise<Write | undefined> {
    const { builder, runtime, telemetry, settings, validity } = this.parts;
    if (validity.follower?.requiredName(call.policy) !== undefined) {
      return void telemetry.error('encode', new CacheConfigError(UNFOLLOWED), call);
    }
    const names = [...new Set([...call.names, ...resultTagsOf(call, value)])];
    const taken = await this.stamp(names, settings.lease);
    const stamps = names.map((name) => [name, taken.get(name)!.stamp] as const);
    const facts = { writeId: runtime.randomId(), stamps, loadDuration: 0 };
    const { write, error } = builder.build(call, kindOf(value), value, facts);
    if (error !== undefined) {
      telemetry.error('encode', error, call);
      throw error as unknown;
    }
    await this.stamp(names, write.keepFor);
    return write;
  }

  private async stamp(names: string[], keepFor: number): Promise<Stamps> {
    const stamps = await this.parts.validity.fences.stamp(names, keepFor);
    if (hasAll(stamps, names)) return stamps;
    throw new CacheUnavailableError("The stamps of the entry's tags could not be written.");
  }

  /** A new value is known for one variant of its key. The entries of the others must not outlive it. */
  private evictVariants(calls: Call[]): Promise<void> {
    return this.parts.validity.evict(calls.flatMap((call) => (call.isVariant ? call.keyName : [])));
  }

  private callsOf(address: Address): Call[] {
    const scope = requireScope(this.parts.settings, address.owner, address.scope);
    const calls = callsOf(address, scope, this.parts);
    for (const call of calls) call.keepArguments();
    return calls;
  }

  private isBypassed({ target, self, args }: Address): boolean {
    return this.reads.reasonToBypass(target, self, args) !== undefined;
  }
}
