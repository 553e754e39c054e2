import { Injectable } from '@nestjs/common';
import { ModulesContainer } from '@nestjs/core';
import type { Address, Operations, Peeked } from '../core/operations.js';
import { CacheConfigError } from '../errors.js';
import type { Leading } from '../options/cache-policy.interface.js';
import * as parse from '../options/parsers.js';
import type { Scope } from '../options/scopes.js';
import type { Target } from '../read/call.js';
import type { CacheInspection } from '../read/inspect.js';
import { describeType, isObject, prototypeOf } from '../runtime/objects.js';
import { idsOf } from './batches.js';
import { cachedMethodsOf, type Declaration, labelOf } from './decorators/decorators.js';
import { Methods } from './decorators/methods.js';
import { prototypeIn, type Provider, providersOf } from './wiring/instances.js';

/**
 * The entries of one cached method, under its own key, tags, types and policy. Each operation
 * takes the method's arguments: for `@HotCacheMany`, a list of ids.
 */
export interface CacheHandle<Args extends unknown[], Value> {
  /** The key of a call, as `CacheGuardService.evict` takes it. For `@HotCacheMany`, give one id. */
  key(...args: Args): string;
  /**
   * Removes the entry. With default keys, it removes those of all calls that begin with these
   * arguments. Call it after the database has committed. Rejects if Redis is away.
   */
  evict(...args: Leading<Args>): Promise<void>;
  /** Marks the entry stale, so that `'logical-expire'` serves it while it refreshes it. Longer calls are evicted. */
  expire(...args: Leading<Args>): Promise<void>;
  /** What is stored, without loading. For `@HotCacheMany`, nothing unless every id has an entry. */
  peek(...args: Args): Promise<{ value: Value; stale: boolean } | undefined>;
  /** Runs the method now, and stores and returns its result. Readers keep the old value meanwhile. */
  refresh(...args: Args): Promise<Value>;
  /** Stores a value as if the method had returned it. It beats a load in flight. */
  set(args: Readonly<Args>, value: Value): Promise<void>;
  /** The state of the entry, never its value. For `@HotCacheMany`, give one id. */
  inspect(...args: Args): Promise<CacheInspection>;
}

/** A cached method, and what its options get as `this`. */
export interface BoundMethod {
  readonly target: Target;
  readonly self: object;
  /** Set if `self` only stands in for an instance. It gives the error for whatever needs one. */
  readonly whyNoInstance?: () => Error;
}

export const argumentList: parse.Parser<readonly unknown[]> = (value, place) => {
  if (Array.isArray(value)) return value as unknown[];
  throw parse.invalid(place, "an array of that method's arguments, such as [id]", value);
};

/** Checks the arguments for a cached method. */
export function addressOf(
  { target, self }: BoundMethod,
  given: unknown,
  owner: string,
  scope?: Scope,
): Address {
  const args = argumentList(given, { owner, option: 'args' });
  if (target.batch) idsOf(args[0], owner);
  return { owner, target, self, args, scope };
}

/** Its operations are arrow functions, so they can be passed on by themselves. */
export function handleOf(
  operations: Operations,
  findMethod: () => BoundMethod,
  scope?: Scope,
): CacheHandle<unknown[], unknown> {
  const at = (operation: string, args: unknown): Address => {
    const method = findMethod();
    if (operation === 'refresh' && method.whyNoInstance) throw method.whyNoInstance();
    return addressOf(method, args, `${operation} of ${method.target.meter.method}`, scope);
  };
  const onlyKey = (address: Address): string => {
    const keys = operations.keys(address);
    if (keys.length === 1) return keys[0]!;
    const problem = `each id has an entry of its own, so give a list of one id, not ${keys.length}.`;
    throw new CacheConfigError(`${address.owner}: ${problem}`);
  };
  return {
    key: (...args) => onlyKey(at('key', args)),
    evict: async (...args) => operations.invalidate('evict', at('evict', args)),
    expire: async (...args) => operations.invalidate('expire', at('expire', args)),
    peek: async (...args): Promise<Peeked | undefined> => operations.peek(at('peek', args)),
    refresh: async (...args) => operations.refresh(at('refresh', args)),
    set: async (args, value) => operations.set(at('set', args), value),
    inspect: async (...args): Promise<CacheInspection> => {
      const address = at('inspect', args);
      onlyKey(address);
      return operations.inspect(address, true);
    },
  };
}

type Class = abstract new (...args: never[]) => object;

const GIVE_INSTANCE = 'Inject the one that you mean, and give that instance to `cache.of`.';

/** Finds a cached method by its name, and by an instance or a class. */
@Injectable()
export class MethodFinder {
  /** The providers of each class, as they were when there were this many modules. */
  private readonly providers = new WeakMap<Class, { modules: number; found: Provider[] }>();

  constructor(
    private readonly modules: ModulesContainer,
    protected readonly methods: Methods,
  ) {}

  /** `owner` names the caller in errors. */
  find(instanceOrClass: unknown, name: PropertyKey, owner: string): BoundMethod {
    if (isObject(instanceOrClass)) {
      const prototype = prototypeOf(instanceOrClass);
      const declaration = declarationOf(prototype, name, owner);
      return { target: this.methods.targetOfCall(declaration, prototype!), self: instanceOrClass };
    }
    if (!isClass(instanceOrClass)) {
      const hint = instanceOrClass === undefined ? ' An import cycle can cause that.' : '';
      const got = describeType(instanceOrClass);
      throw new CacheConfigError(`${owner}: give a class or an instance, not ${got}.${hint}`);
    }
    return this.ofClass(instanceOrClass, name, owner);
  }

  /** Fails now for a wrong name, but waits for a class's instance: a constructor may be asking. */
  findLater(instanceOrClass: unknown, name: PropertyKey, owner: string): () => BoundMethod {
    const find = (): BoundMethod => this.find(instanceOrClass, name, owner);
    if (!isClass(instanceOrClass) || !caches(instanceOrClass.prototype as object, name)) find();
    return find;
  }

  /** A key seldom needs the instance, so a class that has no single one fails only if it does. */
  private ofClass(type: Class, name: PropertyKey, owner: string): BoundMethod {
    const refuse = (why: string): Error =>
      new CacheConfigError(`${owner}: ${type.name} ${why}. ${GIVE_INSTANCE}`);
    const providers = this.providersOf(type);
    if (providers.some((provider) => provider.isFactory && !provider.instance)) {
      throw refuse('comes from a factory that has not run, or runs for each request');
    }
    // A test's mock has no cached method. The class itself still names the keys.
    const real = providers.filter((provider) => caches(prototypeIn(provider), name));
    const prototypes = new Set(real.map(prototypeIn));
    if (prototypes.size > 1) throw refuse('stands for several classes, each with its own entries');
    const prototype = [...prototypes][0] ?? (type.prototype as object);
    const target = this.methods.targetOf(declarationOf(prototype, name, owner), prototype);

    const why = whyNoSingleton(real);
    if (!why) return { target, self: real[0]!.instance as object };
    const whyNoInstance = (): Error => refuse(`${why}, and ${String(name)} needs an instance here`);
    const fail = (): never => {
      throw whyNoInstance();
    };
    return { target, self: new Proxy({}, { get: fail, has: fail, ownKeys: fail }), whyNoInstance };
  }

  /** Those that Nest would inject for the class; or else those of the class, or of its heirs. */
  private providersOf(type: Class): Provider[] {
    const known = this.providers.get(type);
    if (known?.modules === this.modules.size) return known.found;
    const all = providersOf(this.modules);
    const found = [
      all.filter(({ token }) => token === type),
      all.filter((provider) => prototypeIn(provider) === type.prototype),
      all.filter((provider) => prototypeIn(provider) instanceof type),
    ].find((some) => some.length > 0);
    // A factory that has yet to run may turn out to make the class.
    if (found) this.providers.set(type, { modules: this.modules.size, found });
    return found ?? [];
  }
}

/** Throws if the class has no cached method of this name. */
export function declarationOf(
  prototype: object | null,
  name: PropertyKey,
  owner: string,
): Declaration {
  const cached = cachedMethodsOf(prototype);
  const declaration = cached.find((declared) => declared.name === name);
  if (declaration) return declaration;
  const labels = new Set(cached.map((declared) => labelOf(prototype!, declared.name)));
  const choices = labels.size > 0 ? ` These are: ${[...labels].join(', ')}.` : '';
  throw new CacheConfigError(`${owner}: ${String(name)} is not a method with @HotCache.${choices}`);
}

function isClass(value: unknown): value is Class {
  return typeof value === 'function' && isObject(value.prototype);
}

function caches(prototype: object | null, name: PropertyKey): boolean {
  return cachedMethodsOf(prototype).some((declared) => declared.name === name);
}

function whyNoSingleton(providers: Provider[]): string | undefined {
  if (providers.length === 0) return 'is not provided in this application';
  if (providers.some((provider) => provider.isTransient || !provider.isDependencyTreeStatic())) {
    return 'is request-scoped or transient';
  }
  // Until Nest has constructed a class, its provider holds an empty object of that class.
  const isMade = ({ isNotMetatype, initTime }: Provider): boolean =>
    isNotMetatype || initTime !== undefined;
  if (!providers.every(isMade)) return 'has not been constructed yet';
  const { size } = new Set(providers.map(({ instance }): unknown => instance));
  return size > 1 ? `has ${size} instances` : undefined;
}
