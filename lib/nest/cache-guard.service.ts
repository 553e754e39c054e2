import { Injectable } from '@nestjs/common';
import type { Observable } from 'rxjs';
import { Core } from '../core/core.js';
import type { Address, Peeked } from '../core/operations.js';
import type {
  ArgsOf,
  AsyncMethodName,
  BatchPolicy,
  CachePolicy,
  ClassOf,
  MembersOf,
  NoInfer,
  ResultOf,
  ScopeOptions,
} from '../options/cache-policy.interface.js';
import * as parse from '../options/parsers.js';
import { type PartialPolicy, policyWith } from '../options/policy.js';
import { requireScope, scopeName } from '../options/scopes.js';
import { Settings } from '../options/settings.js';
import type { Target } from '../read/call.js';
import type { CacheInspection } from '../read/inspect.js';
import type { CacheStats } from '../telemetry/meter.js';
import { type CacheEvent, Telemetry } from '../telemetry/telemetry.js';
import { batchOf, idsOf } from './batches.js';
import { type CacheHandle, handleOf, MethodFinder } from './handles.js';

type KeyPolicy<T> = CachePolicy<[key: string], T> & ScopeOptions;

const scopeOptions = parse.options({ scope: scopeName });
const keyPolicy = policyWith({ scope: scopeName });
const manyPolicy = policyWith({ scope: scopeName, maxBatch: parse.count });
/** What stores nothing needs no `ttl`, and takes an entry's own expiry unless it is given one. */
const READ_ONLY = { ttl: () => 0, emptyTtl: Infinity };

/** The cache, for code that a decorator does not fit, and for evictions. */
@Injectable()
export class CacheGuardService {
  /** What happens in this process. Listeners run synchronously, so keep them quick. */
  readonly events$: Observable<CacheEvent>;

  /** @internal */
  constructor(
    private readonly settings: Settings,
    private readonly core: Core,
    private readonly finder: MethodFinder,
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
    const { target, scope } = this.addressOf('getOrLoad', key, policy);
    target.load = (_self, _args, signal) => load({ signal: signal() });
    return this.core.reads.call(target, undefined, [key], scope) as Promise<T>;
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
    const { scope, maxBatch, ...own } = manyPolicy(policy ?? {}, this.placeOf(owner));
    const target: Target = {
      policy: this.settings.policyOf(own, owner),
      meter: this.telemetry.meter(owner),
      key: (_self, [key]) => parse.text(key, { owner, option: 'keys' }),
      load: (_self, [missing], signal) => load(missing as string[], { signal: signal() }),
      hasManySources: true,
      batch: batchOf({ owner, maxBatch }),
    };
    const found = this.core.reads.call(target, undefined, [idsOf(keys, owner)], scope);
    return found as Promise<Map<string, NonNullable<T>>>;
  }

  /** What is stored under `key`, without loading. `undefined` if nothing is, or Redis is away. */
  async peek<T>(
    key: string,
    policy?: KeyPolicy<T>,
  ): Promise<{ value: T; stale: boolean } | undefined> {
    const address = this.addressOf('peek', key, policy, READ_ONLY);
    return this.core.operations.peek(address) as Promise<Peeked<T> | undefined>;
  }

  /** The state of the entry under `key`, never its value. Rejects if Redis is away. */
  async inspect(key: string, options: ScopeOptions = {}): Promise<CacheInspection> {
    const given = scopeOptions(options, { owner: 'inspect', option: '' });
    return this.core.operations.inspect(this.addressOf('inspect', key, given, READ_ONLY), false);
  }

  /** Stores a value, to warm a key up. It beats a load in flight; of two `set`s, the last wins. */
  async set<T>(key: string, value: T, policy?: KeyPolicy<T>): Promise<void> {
    return this.core.operations.set(this.addressOf('set', key, policy), value);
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
    await this.core.invalidator.now((evictions) => evictions.addTags(list));
  }

  /** Evicts every entry of this namespace, in all scopes. Your locks and other keys stay. */
  async clear(): Promise<void> {
    await this.core.invalidator.now((evictions) => (evictions.clearsAll = true));
  }

  /**
   * Goes outside a database transaction. Inside `work`, reads bypass the cache and `@HotCacheEvict`
   * waits. When the outermost `work` settles, either way, all that was evicted in it is evicted.
   *
   * @example cache.aroundTransaction(() => dataSource.transaction((manager) => ...))
   */
  async aroundTransaction<T>(work: () => PromiseLike<T>): Promise<T> {
    parse.callback(work, { owner: 'aroundTransaction', option: 'work' });
    return this.core.invalidator.around('transaction', () => work());
  }

  /**
   * The entries of a `@HotCache` or `@HotCacheMany` method, by its arguments and with no key text.
   * Give an instance if the class is request-scoped, or has several.
   *
   * @example await cache.of(ProductService, 'findOne').evict(7);
   */
  // eslint-disable-next-line @typescript-eslint/no-explicit-any -- any name fits an untyped class
  of<Instance = any, Name extends AsyncMethodName<Instance> = AsyncMethodName<Instance>>(
    classOrInstance: ClassOf<Instance> | MembersOf<Instance> | object,
    methodName: Name,
    options?: ScopeOptions,
  ): CacheHandle<ArgsOf<Instance[Name]>, ResultOf<Instance[Name]>>;
  of(holder: unknown, methodName: PropertyKey, options: unknown = {}): unknown {
    const owner = 'cache.of';
    const { scope } = scopeOptions(options, { owner, option: '' });
    return handleOf(this.core.operations, this.finder.findLater(holder, methodName, owner), scope);
  }

  /** The key of a call of a `@HotCache` method, as `evict` takes it. */
  keyFor<Instance extends object, Name extends keyof Instance>(
    instance: Instance,
    methodName: Name,
    ...args: Instance[Name] extends (...args: infer Args) => unknown ? Args : never
  ): string {
    const method = this.finder.find(instance, methodName, 'keyFor');
    return handleOf(this.core.operations, () => method).key(...args);
  }

  /** Counts since the application started, in this process. */
  stats(): CacheStats {
    return this.telemetry.stats();
  }

  /** `base` has the options that this operation need not be given. */
  private addressOf(owner: string, key: string, given: unknown, base?: PartialPolicy): Address {
    parse.text(key, { owner, option: 'key' });
    const { scope, ...own } = keyPolicy(given ?? {}, this.placeOf(owner));
    const policy = this.settings.policyOf({ ...base, ...own }, owner);
    const meter = this.telemetry.meter(owner);
    const target = { policy, meter, key, load: () => {}, hasManySources: true };
    return { owner, target, self: undefined, args: [key], scope };
  }

  /** Each operation warns once of an option: it is parsed on every call, and may be computed. */
  private placeOf(owner: string): parse.Place {
    const warn = (text: string): void =>
      this.telemetry.logger.warnOnce(text.split(': ', 2).join(), text);
    return { owner, option: '', warn };
  }

  private async invalidate(
    operation: 'evict' | 'expire',
    keys: unknown,
    options: unknown = {},
  ): Promise<void> {
    const list = parse.texts(keys, { owner: operation, option: 'keys' });
    const { scope } = scopeOptions(options, { owner: operation, option: '' });
    await this.core.invalidator.now((evictions) =>
      evictions.addKeys(operation, list, requireScope(this.settings, operation, scope)),
    );
  }
}
