import { Injectable } from '@nestjs/common';
import type { Observable } from 'rxjs';
import { Call, type Target } from '../core/call.js';
import { Core } from '../core/core.js';
import type { CacheInspection } from '../core/inspect.js';
import { requireScope, type Scope, scopeName } from '../core/scopes.js';
import { CacheConfigError } from '../errors.js';
import type { BatchPolicy, CachePolicy, ScopeOptions } from '../options/cache-policy.interface.js';
import * as parse from '../options/parsers.js';
import { type PartialPolicy, policyWith } from '../options/policy.js';
import { Settings } from '../options/settings.js';
import { Runtime } from '../runtime/runtime.js';
import { storeName } from '../store/store-name.js';
import type { CacheEvent } from '../telemetry/cache-event.interface.js';
import type { CacheStats } from '../telemetry/cache-stats.interface.js';
import { Telemetry } from '../telemetry/telemetry.js';
import { batchOf, idsOf } from './batches.js';
import { Methods } from './methods.js';
import type { NoInfer } from './no-infer.js';

type KeyPolicy<T> = CachePolicy<[key: string], T> & ScopeOptions;

const scopedPolicy = policyWith({ scope: scopeName });
const manyPolicy = policyWith({ scope: scopeName, maxBatch: parse.count });
const scopeOptions = parse.options({ scope: scopeName });

/** The cache, for code that a decorator does not fit, and for evictions. */
@Injectable()
export class CacheGuardService {
  /** What happens in this process. Listeners run synchronously, so keep them quick. */
  readonly events$: Observable<CacheEvent>;

  /** @internal */
  constructor(
    private readonly settings: Settings,
    private readonly core: Core,
    private readonly methods: Methods,
    private readonly runtime: Runtime,
    private readonly telemetry: Telemetry,
  ) {
    this.events$ = telemetry.events$;
  }

  /** Inside a guarded method, the signal that aborts when its load runs past `loadTimeout`. */
  get loadSignal(): AbortSignal | undefined {
    return this.core.origin.enclosing()?.controller.signal;
  }

  /** The value under `key`. If there is none, `load` runs once for the whole fleet. */
  async getOrLoad<T>(
    key: string,
    load: (context: { signal: AbortSignal }) => Promise<T>,
    policy?: KeyPolicy<NoInfer<T>>,
  ): Promise<T> {
    parse.callback(load, { owner: 'getOrLoad', option: 'load' });
    const [target, scope] = this.targetOf('getOrLoad', key, policy, {
      load: (_self, _args, signal) => load({ signal: signal() }),
    });
    return this.core.guard.call(target, undefined, [key], scope) as Promise<T>;
  }

  /**
   * The values under `keys`, in their order. `load` runs with only the keys that this process must
   * load. A key that it leaves out is cached as missing, and is left out of the result.
   */
  async getOrLoadMany<T>(
    keys: readonly string[],
    load: (missing: string[], context: { signal: AbortSignal }) => Promise<ReadonlyMap<string, T>>,
    policy?: BatchPolicy<string, [], NoInfer<T>> & ScopeOptions,
  ): Promise<Map<string, NonNullable<T>>> {
    const owner = 'getOrLoadMany';
    parse.callback(load, { owner, option: 'load' });
    const { scope, maxBatch, ...own } = manyPolicy(policy ?? {}, { owner, option: '' });
    const place = { owner, option: 'keys' };
    const target: Target = {
      policy: this.settings.policyOf(own, owner),
      meter: this.telemetry.meter(owner),
      key: (_self, [key]) => parse.text(key, place),
      load: (_self, [missing], signal) => load(missing as string[], { signal: signal() }),
      batch: batchOf({ owner, maxBatch }),
    };
    const found = this.core.guard.callMany(target, undefined, [idsOf(keys, owner)], scope);
    return found as Promise<Map<string, NonNullable<T>>>;
  }

  /** What is stored under `key`, without loading. `undefined` if nothing is, or Redis is away. */
  async peek<T>(
    key: string,
    policy?: KeyPolicy<T>,
  ): Promise<{ value: T; stale: boolean } | undefined> {
    const call = this.callOf('peek', key, policy, { ttl: 0 });
    if (!call || this.core.guard.isBypassed(call.target, undefined, [key])) return undefined;
    return (await this.core.reads.peek(call)) as { value: T; stale: boolean } | undefined;
  }

  /** The state of the entry under `key`, never its value. Rejects if Redis is away. */
  async inspect(key: string, options: ScopeOptions = {}): Promise<CacheInspection> {
    const owner = 'inspect';
    parse.text(key, { owner, option: 'key' });
    const { scope } = scopeOptions(options, { owner, option: '' });
    if (!this.settings.enabled) return { state: 'missing', loading: false };
    return this.core.inspect(storeName(key, requireScope(this.settings, owner, scope)));
  }

  /** Stores a value, to warm a key up. It beats a load in flight; of two `set`s, the last wins. */
  async set<T>(key: string, value: T, policy?: KeyPolicy<T>): Promise<void> {
    const call = this.callOf('set', key, policy);
    if (!call) return;
    // Inside a transaction the value may be rolled back, and the old one may not be kept either.
    if (this.core.guard.isBypassed(call.target, undefined, [key]))
      await this.core.invalidator.keys('evict', [key], call.scope);
    else await this.core.invalidator.set(call, value);
  }

  /**
   * Removes entries. Once it resolves, no call in the fleet gets a value whose load began before
   * it. Call it after the database has committed. Rejects if it did not reach Redis.
   */
  evict(keys: string | readonly string[], options?: ScopeOptions): Promise<void> {
    return this.invalidate('evict', keys, options);
  }

  /** Marks entries stale, so that `'logical-expire'` serves them while it refreshes them. */
  expire(keys: string | readonly string[], options?: ScopeOptions): Promise<void> {
    return this.invalidate('expire', keys, options);
  }

  /** Evicts every entry that has one of the tags, in all scopes, at the same cost for any number. */
  async evictTags(tags: string | readonly string[]): Promise<void> {
    const list = parse.texts(tags, { owner: 'evictTags', option: 'tags' });
    if (this.settings.enabled) await this.core.invalidator.tags(list);
  }

  /** Evicts every entry of this namespace, in all scopes. Your locks and other keys stay. */
  async clear(): Promise<void> {
    if (this.settings.enabled) await this.core.invalidator.clear();
  }

  /** The key of a call of a `@HotCache` method, as `evict` takes it. */
  keyFor<Instance extends object, Name extends keyof Instance>(
    instance: Instance,
    methodName: Name,
    ...args: Instance[Name] extends (...args: infer Args) => unknown ? Args : never
  ): string {
    const target = this.methods.named(instance, methodName);
    if (target) return parse.evaluate(target.key, instance, args);
    throw new CacheConfigError(`keyFor: ${String(methodName)} is not a method with @HotCache.`);
  }

  /** Counts since the application started, in this process. */
  stats(): CacheStats {
    return this.telemetry.stats();
  }

  private async invalidate(
    operation: 'evict' | 'expire',
    keys: unknown,
    options: unknown = {},
  ): Promise<void> {
    const list = parse.texts(keys, { owner: operation, option: 'keys' });
    const { scope } = scopeOptions(options, { owner: operation, option: '' });
    if (!this.settings.enabled) return;
    await this.core.invalidator.keys(
      operation,
      list,
      requireScope(this.settings, operation, scope),
    );
  }

  /** A call that never loads; none while the cache is disabled. */
  private callOf(
    owner: string,
    key: string,
    policy: unknown,
    base?: PartialPolicy,
  ): Call | undefined {
    const [target, scope] = this.targetOf(owner, key, policy, { load: () => {}, base });
    if (!this.settings.enabled) return undefined;
    const within = requireScope(this.settings, owner, scope);
    return new Call(target, undefined, [key], within, this.runtime.moment());
  }

  private targetOf(
    owner: string,
    key: string,
    given: unknown,
    { load, base }: Pick<Target, 'load'> & { base?: PartialPolicy },
  ): [Target, Scope | undefined] {
    parse.text(key, { owner, option: 'key' });
    const { scope, ...own } = scopedPolicy(given ?? {}, { owner, option: '' });
    const policy = this.settings.policyOf({ ...base, ...own }, owner);
    return [{ policy, meter: this.telemetry.meter(owner), key, load }, scope];
  }
}
