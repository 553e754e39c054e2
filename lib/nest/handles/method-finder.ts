import { Injectable } from '@nestjs/common';
import { ModulesContainer } from '@nestjs/core';
import { CacheConfigError } from '../../errors.js';
import { isObject, prototypeOf } from '../../runtime/objects.js';
import { cachedMethodsOf, type Declaration, labelOf } from '../decorators/declaration.js';
import { Methods } from '../decorators/methods.js';
import { prototypeIn, type Provider, providersOf } from '../wiring/providers.js';
import type { BoundMethod } from './handle.js';

type Class = abstract new (...args: never[]) => object;

const GIVE_INSTANCE = 'Inject the one that you mean, and give that instance to `cache.of`.';

/** Finds a cached method by its name, and by an instance or a class. */
@Injectable()
export class MethodFinder {
  /** The providers of each class, as they were when there were this many modules. */
  private readonly providers = new WeakMap<Class, { modules: number; found: Provider[] }>();

  constructor(
    private readonly modules: ModulesContainer,
    private readonly methods: Methods,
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
      const got = instanceOrClass === null ? 'null' : typeof instanceOrClass;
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
