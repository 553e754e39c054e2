/* eslint-disable @typescript-eslint/require-await -- bad input rejects, as it does in the service */
import type { DynamicModule } from '@nestjs/common';
import { ModuleRef } from '@nestjs/core';
import { NEVER } from 'rxjs';
import type { ScopeOptions } from '../../options/cache-policy.interface.js';
import * as parse from '../../options/parsers.js';
import type { CacheInspection } from '../../read/inspect.js';
import type { CacheStats } from '../../telemetry/meter.js';
import { Telemetry } from '../../telemetry/telemetry.js';
import { hearingEvictAfter } from '../../validity/evict-after.js';
import { copyOf } from '../../values/arguments.js';
import { CacheGuardService } from '../cache-guard.service.js';
import { type Bound, type Declaration, INTERCEPTOR } from '../decorators/declaration.js';
import { type Names, namesOf, parseRule, resultNames } from '../decorators/evictions.js';
import { runOriginal } from '../decorators/methods.js';
import type { CacheHandle } from '../handles/handle.interface.js';
import { StubMethods } from './stub-methods.js';
import type { CacheGuardStub, StubRecord } from './stub.interface.js';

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
  // The service's private members are all that the stub lacks.
  return new Stub() as unknown as CacheGuardStub;
}

class Stub implements Pick<CacheGuardStub, keyof CacheGuardStub> {
  readonly evicted: StubRecord[] = [];
  readonly expired: StubRecord[] = [];
  readonly stored: CacheGuardStub['stored'] = [];
  readonly events$ = NEVER;
  readonly loadSignal = undefined;
  private readonly methods = new StubMethods();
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
          this.methods.finders.push((type) => singletonIn(modules, type));
          return this;
        },
      },
    ],
    exports: [INTERCEPTOR, CacheGuardService],
  };

  attach<Instance extends object>(instance: Instance): Instance {
    (instance as Bound)[INTERCEPTOR] = this.link;
    this.methods.finders.push((type) => (instance instanceof type ? instance : undefined));
    return instance;
  }

  async getOrLoad<T>(
    key: string,
    load: (context: { signal: AbortSignal }) => Promise<T>,
  ): Promise<T> {
    parse.text(key, { owner: 'getOrLoad', option: 'key' });
    return load({ signal: new AbortController().signal });
  }

  async getOrLoadMany<T>(
    keys: readonly string[],
    load: (missing: string[], context: { signal: AbortSignal }) => Promise<ReadonlyMap<string, T>>,
  ): Promise<Map<string, NonNullable<T>>> {
    const missing = parse.texts(keys, { owner: 'getOrLoadMany', option: 'keys' });
    const loaded =
      missing.length > 0
        ? await load([...missing], { signal: new AbortController().signal })
        : undefined;
    const found = new Map<string, NonNullable<T>>();
    for (const key of missing) {
      const value = loaded?.get(key);
      if (value !== null && value !== undefined) found.set(key, value);
    }
    return found;
  }

  async peek(): Promise<undefined> {}

  async inspect(): Promise<CacheInspection> {
    return { state: 'missing', loading: false };
  }

  async set(key: string, value: unknown, options?: ScopeOptions): Promise<void> {
    this.stored.push({ ...keysIn('set', [key], options)[0]!, value });
  }

  async evict(keys: string | readonly string[], options?: ScopeOptions): Promise<void> {
    for (const record of keysIn('evict', keys, options)) this.evicted.push(record);
  }

  async expire(keys: string | readonly string[], options?: ScopeOptions): Promise<void> {
    for (const record of keysIn('expire', keys, options)) this.expired.push(record);
  }

  async evictTags(tags: string | readonly string[]): Promise<void> {
    this.record({ tags: parse.texts(tags, { owner: 'evictTags', option: 'tags' }) });
  }

  async clear(): Promise<void> {
    this.evicted.push({ all: true });
  }

  aroundTransaction<T>(work: () => PromiseLike<T>): Promise<T> {
    return hearingEvictAfter((names) => this.record(names), work);
  }

  readonly of = ((holder: unknown, name: PropertyKey, options?: ScopeOptions) => {
    const method = this.methods.find(holder, name, 'cache.of');
    const call = (args: readonly unknown[]): StubRecord => ({
      method: method.label,
      args: [...copyOf(args)],
      ...scopeIn(options),
    });
    return {
      key: (...args) => method.key(args),
      evict: async (...args) => void this.evicted.push(call(args)),
      expire: async (...args) => void this.expired.push(call(args)),
      peek: () => this.peek(),
      inspect: () => this.inspect(),
      set: async (args, value) => void this.stored.push({ ...call(args), value }),
      refresh: async (...args) => {
        const record = { ...call(args), value: await method.run(args) };
        this.stored.push(record);
        return record.value;
      },
    } satisfies CacheHandle<unknown[], unknown>;
  }) as CacheGuardService['of'];

  keyFor(instance: object, name: PropertyKey, ...args: unknown[]): string {
    return this.methods.find(instance, name, 'keyFor').key(args);
  }

  stats(): CacheStats {
    return new Telemetry().stats();
  }

  /** As in the module, a write that throws still evicts what was named before that. */
  private async invoke(declaration: Declaration, self: object, args: unknown[]): Promise<unknown> {
    const run = (): unknown => runOriginal(declaration, self, args);
    if (declaration.decorator !== 'HotCacheEvict') return run();
    const rule = parseRule(declaration);
    const record = (names: Names): void => {
      this.record(names);
      for (const [name, list] of names.methods ?? []) {
        const { label } = this.methods.find(rule.of ? rule.of() : self, name, rule.owner);
        this.evicted.push({ method: label, args: [...copyOf(list)] });
      }
    };
    record(namesOf(rule, self, args));
    const result = await this.aroundTransaction(async () => run());
    record(await resultNames(rule, self, result, args));
    return result;
  }

  private record({
    key = [],
    tags = [],
  }: {
    key?: readonly string[];
    tags?: readonly string[];
  }): void {
    for (const each of key) this.evicted.push({ key: each });
    for (const tag of tags) this.evicted.push({ tag });
  }
}

function keysIn(owner: string, keys: unknown, options?: ScopeOptions): StubRecord[] {
  return parse.texts(keys, { owner, option: 'keys' }).map((key) => ({ key, ...scopeIn(options) }));
}

function scopeIn({ scope }: ScopeOptions = {}): { scope?: string | null } {
  return scope === undefined ? {} : { scope };
}

function singletonIn(modules: ModuleRef, type: abstract new () => object): object | undefined {
  try {
    return modules.get(type, { strict: false });
  } catch {
    return undefined;
  }
}
