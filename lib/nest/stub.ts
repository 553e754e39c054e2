import type { Abstract, DynamicModule } from '@nestjs/common';
import { ModuleRef, ModulesContainer } from '@nestjs/core';
import { Core } from '../core/core.js';
import type { Address, Operations } from '../core/operations.js';
import { neverAborts } from '../core/uncached.js';
import { RedisLockService } from '../lock/redis-lock.service.js';
import type { ScopeOptions } from '../options/cache-policy.interface.js';
import { Settings } from '../options/settings.js';
import { CallContext } from '../runtime/call-context.js';
import { NodeRuntime } from '../runtime/runtime.js';
import { prototypeOf } from '../runtime/objects.js';
import { InProcessStore } from '../store/in-process/in-process.store.js';
import { OpenTelemetry } from '../telemetry/open-telemetry.js';
import { Telemetry } from '../telemetry/telemetry.js';
import { hearingEvictAfter } from '../validity/write.js';
import { copyOf } from '../values/arguments.js';
import { defaultKeys } from '../values/default-key.js';
import { EnvelopeSerializer } from '../values/envelope.serializer.js';
import { CacheGuardService } from './cache-guard.service.js';
import type { Bound, Invoker } from './decorators/decorators.js';
import { cachedMethodsOf, INTERCEPTOR, labelOf, runOriginal } from './decorators/decorators.js';
import { type Names, type Rule, runWrite } from './decorators/evictions.js';
import { Methods } from './decorators/methods.js';
import { addressOf, type BoundMethod, declarationOf, MethodFinder } from './handles.js';
import { Instances } from './wiring/instances.js';

/**
 * What an operation named: a key, a tag, a call such as `{ method: 'PriceService.find', args: [7] }`,
 * or with `clear()`, all. It has a `scope` only if the operation was given one.
 */
export type StubRecord =
  | { key: string; scope?: string | null }
  | { method: string; args: unknown[]; scope?: string | null }
  | { tag: string }
  | { all: true };

/** A `CacheGuardService` that caches nothing, and records what would have changed the cache. */
export interface CacheGuardStub extends CacheGuardService {
  /** For the `imports` of a testing module. It provides this stub, and attaches each class provider. */
  readonly module: DynamicModule;
  /** What was evicted, in order: by the service, a handle, `@HotCacheEvict` or `evictAfter`. */
  readonly evicted: StubRecord[];
  /** What was marked stale. */
  readonly expired: StubRecord[];
  /** What `set` and a handle's `refresh` would have stored. */
  readonly stored: (StubRecord & { value: unknown })[];
  /**
   * Makes the stub record the `@HotCacheEvict` methods of an instance that you made with `new`.
   * A handle on its class then uses it too: without an instance, `refresh` gives `undefined`.
   */
  attach<Instance extends object>(instance: Instance): Instance;
}

/**
 * A `CacheGuardService` for unit tests. It needs no Redis, runs every load, and records evictions.
 * Pass it to a constructor, or put its `module` in the `imports` of a testing module.
 *
 * @example
 * const cache = createCacheGuardStub();
 * await new PriceService(db, cache).update(7);
 * expect(cache.evicted).toEqual([{ key: 'price:7' }]);
 */
export function createCacheGuardStub(): CacheGuardStub {
  const settings = new Settings({ redis: 'in-process', defaults: { ttl: '1m' }, enabled: false });
  const [runtime, context, telemetry] = [new NodeRuntime(), new CallContext(), new Telemetry()];
  const store = new InProcessStore(runtime, settings.maxBytes);
  const locks = new RedisLockService(settings, store, runtime, context, telemetry);
  const [serializer, otel] = [new EnvelopeSerializer(), new OpenTelemetry(telemetry)];
  const core = new Core({ settings, runtime, context, store, locks, serializer, telemetry, otel });
  return new Stub(core, new StubFinder(settings, telemetry));
}

type Keys = string | readonly string[];

/** The real service, disabled. It checks each call, and this class records those that change entries. */
class Stub extends CacheGuardService implements CacheGuardStub {
  readonly evicted: StubRecord[] = [];
  readonly expired: StubRecord[] = [];
  readonly stored: CacheGuardStub['stored'] = [];
  private readonly link = { brand: INTERCEPTOR, invoker: { invoke: this.invoke.bind(this) } };

  readonly module: DynamicModule = {
    module: class CacheGuardStubModule {},
    global: true,
    providers: [
      { provide: INTERCEPTOR, useFactory: () => this.link },
      {
        provide: CacheGuardService,
        inject: [ModuleRef],
        useFactory: (modules: ModuleRef) => {
          this.methods.lookups.push((type) => singletonIn(modules, type));
          return this;
        },
      },
    ],
    exports: [INTERCEPTOR, CacheGuardService],
  };

  constructor(
    core: Core,
    private readonly methods: StubFinder,
  ) {
    super(core.environment.settings, core, methods, core.environment.telemetry);
    this.recordChanges(core.operations);
  }

  attach<Instance extends object>(instance: Instance): Instance {
    (instance as Bound)[INTERCEPTOR] = this.link;
    this.methods.lookups.push((type) => (instance instanceof type ? instance : undefined));
    return instance;
  }

  override async evict(keys: Keys, options?: ScopeOptions): Promise<void> {
    await super.evict(keys, options);
    for (const key of new Set([keys].flat())) this.evicted.push({ key, ...scopeIn(options) });
  }

  override async expire(keys: Keys, options?: ScopeOptions): Promise<void> {
    await super.expire(keys, options);
    for (const key of new Set([keys].flat())) this.expired.push({ key, ...scopeIn(options) });
  }

  override async evictTags(tags: Keys): Promise<void> {
    await super.evictTags(tags);
    this.record({ tags: [...new Set([tags].flat())] });
  }

  override async clear(): Promise<void> {
    await super.clear();
    this.evicted.push({ all: true });
  }

  override aroundTransaction<T>(work: () => PromiseLike<T>): Promise<T> {
    return hearingEvictAfter((names) => this.record(names), work);
  }

  /** Replaces the operations that `set` and the handles use to change entries. */
  private recordChanges(operations: Operations): void {
    /* eslint-disable @typescript-eslint/require-await -- a record needs no waiting */
    operations.invalidate = async (operation, address) => {
      (operation === 'evict' ? this.evicted : this.expired).push(recordOf(address));
    };
    operations.set = async (address, value) => {
      this.stored.push({ ...recordOf(address), value });
    };
    operations.refresh = async (address) => {
      const { target, self, args } = address;
      const record = { ...recordOf(address), value: await target.load(self, args, neverAborts) };
      this.stored.push(record);
      return record.value;
    };
  }

  private async invoke(...call: Parameters<Invoker['invoke']>): Promise<unknown> {
    const [{ decorator }, self] = call;
    if (decorator !== 'HotCacheEvict') return runOriginal(...call);
    const hear = (names: Names, { of, owner }: Rule): void => {
      this.record(names);
      for (const [name, args] of names.methods ?? []) {
        const method = this.methods.find(of ? of() : self, name, owner);
        this.evicted.push(recordOf(addressOf(method, args, owner)));
      }
    };
    const fail = (error: unknown): never => {
      throw error;
    };
    return this.aroundTransaction(() => runWrite(call, hear, fail));
  }

  private record({ key = [], tags = [] }: Names): void {
    for (const each of key) this.evicted.push({ key: each });
    for (const tag of tags) this.evicted.push({ tag });
  }
}

/** Needs no application, and takes a test's mock for the cached class that it stands for. */
class StubFinder extends MethodFinder {
  /** Where to look for the instance of a class. */
  readonly lookups: ((type: Abstract<object>) => object | undefined)[] = [];

  constructor(
    private readonly settings: Settings,
    private readonly telemetry: Telemetry,
    modules = new ModulesContainer(),
  ) {
    super(modules, new Methods(settings, telemetry, new Instances(modules)));
  }

  override find(holder: unknown, name: PropertyKey, owner: string): BoundMethod {
    const type = typeof holder === 'function' ? (holder as Abstract<object>) : undefined;
    const prototype = type?.prototype ?? prototypeOf(holder as object) ?? {};
    const self = (type ? this.lookups.map((find) => find(type)).find(Boolean) : holder) as object;
    const label = labelOf(prototype, String(name));
    const isMock = cachedMethodsOf(prototype).length === 0;
    const target = isMock
      ? {
          policy: this.settings.policyOf({}, owner),
          meter: this.telemetry.meter(label),
          key: defaultKeys(label),
        }
      : this.methods.targetOf(declarationOf(prototype, name, owner), prototype);
    if ('load' in target && self && prototypeOf(self) === prototype) return { target, self };
    const load = (_self: unknown, args: readonly unknown[]): unknown =>
      (self as Record<PropertyKey, (...args: unknown[]) => unknown> | undefined)?.[name]?.(...args);
    return { target: { ...target, load }, self };
  }
}

function recordOf({ target, args, scope }: Address): StubRecord {
  // The service's own operations have their key as the only argument.
  if (target.hasManySources) return { key: args[0] as string, ...scopeIn({ scope }) };
  return { method: target.meter.method, args: [...copyOf(args)], ...scopeIn({ scope }) };
}

function scopeIn({ scope }: ScopeOptions = {}): { scope?: string | null } {
  return scope === undefined ? {} : { scope };
}

function singletonIn(modules: ModuleRef, type: Abstract<object>): object | undefined {
  try {
    return modules.get(type, { strict: false });
  } catch {
    return undefined;
  }
}
