import { Injectable, Scope } from '@nestjs/common';
import { ModulesContainer } from '@nestjs/core';
import { isObject, prototypeOf } from '../../runtime/objects.js';

type Module = ReturnType<ModulesContainer['get']> & {};
export type Provider = ReturnType<Module['providers']['get']> & {};

export function providersOf(modules: ModulesContainer): Provider[] {
  return [...modules.values()].flatMap(({ providers, controllers, injectables, middlewares }) => [
    ...providers.values(),
    ...controllers.values(),
    ...injectables.values(),
    ...middlewares.values(),
  ]);
}

/** The prototype of what a provider makes. That of a factory is known once it has run. */
export function prototypeIn({ instance, metatype, isFactory }: Provider): object | null {
  const ofClass = isFactory ? null : (metatype?.prototype as object | undefined);
  return ofClass ?? (isObject(instance) ? prototypeOf(instance) : null);
}

/** What a provider injects, as far as Nest has looked it up. */
function dependenciesOf(provider: Provider): Provider[] {
  const properties = provider.getPropertiesMetadata()?.map(({ wrapper }) => wrapper);
  // `flat` drops the holes that missing optional dependencies leave.
  return [provider.getCtorMetadata() ?? [], properties ?? []].flat();
}

/** The providers that lead from `start` to the first that is sought, which comes last. */
export function pathFrom(
  start: readonly Provider[],
  isSought: (provider: Provider) => boolean,
  mayPass: (provider: Provider) => boolean = () => true,
  seen = new Set<Provider>(),
): Provider[] | undefined {
  for (const next of start.flatMap(dependenciesOf)) {
    if (isSought(next)) return [next];
    if (seen.has(next) || !mayPass(next)) continue;
    const rest = pathFrom([next], isSought, mayPass, seen.add(next));
    if (rest) return [next, ...rest];
  }
  return undefined;
}

/** What Nest's providers show about the instances of one class. */
interface Findings {
  /** Why two instances may answer one call differently, such as `is transient`. */
  readonly differ?: string;
  /** That reason, if it is that the class has several singletons. */
  readonly rivals?: string;
  /** The name of a request-scoped provider that it injects, directly or not. */
  readonly requestScoped?: string;
}

/** Knows whether the instances of a class can share results. */
@Injectable()
export class Instances {
  private findings = new WeakMap<object, Findings>();
  /** It grows whenever an earlier finding may have become untrue. So does the number of modules. */
  changes = 0;
  private foundAt = 0;
  /** The factories that have made an instance of each class. Nest does not record that. */
  private readonly factories = new WeakMap<object, Set<Provider>>();
  private readonly passedOn = new WeakSet<object>();

  constructor(readonly modules: ModulesContainer) {}

  forget(): void {
    this.changes++;
  }

  /** A factory has returned an instance. It may only have passed on that of another provider. */
  made(instance: object, factory: Provider): void {
    const prototype = prototypeOf(instance)!;
    const known = this.factories.get(prototype) ?? new Set<Provider>();
    if (known.has(factory) || factory.isAlias || this.passedOn.has(instance)) return;
    const isOwner = (provider: Provider): boolean =>
      provider.instance === instance && (!provider.isFactory || known.has(provider));
    if (providersOf(this.modules).some(isOwner)) return void this.passedOn.add(instance);
    this.factories.set(prototype, known.add(factory));
    this.forget();
  }

  of(prototype: object): Findings {
    const state = this.changes + this.modules.size;
    if (this.foundAt !== state) this.findings = new WeakMap();
    this.foundAt = state;
    let found = this.findings.get(prototype);
    if (!found) this.findings.set(prototype, (found = this.examine(prototype)));
    return found;
  }

  private examine(prototype: object): Findings {
    const providers = providersOf(this.modules).filter((provider) =>
      provider.isFactory
        ? this.factories.get(prototype)?.has(provider)
        : prototypeIn(provider) === prototype,
    );
    // Nest's `isDependencyTreeStatic` also counts guards, and keeps an answer given during the boot.
    const injected = pathFrom(providers, ({ scope }) => scope === Scope.REQUEST)?.at(-1);
    const requestScoped = injected && nameOf(injected);
    const has = (scope: Scope): boolean => providers.some((provider) => provider.scope === scope);

    if (providers.length === 0)
      return { differ: 'is no provider, so each instance may be different' };
    if (has(Scope.REQUEST)) return { differ: 'is request-scoped', requestScoped };
    if (injected)
      return { differ: `injects ${requestScoped}, which is request-scoped`, requestScoped };
    if (has(Scope.TRANSIENT)) return { differ: 'is transient' };
    const [first, ...others] = providers as [Provider, ...Provider[]];
    const other = others.find((provider) => !areAlike(first, provider, new Set()));
    if (!other) return {};
    const places = [first, other].map((each) => `${nameOf(each)} in ${each.host?.name}`);
    const rivals = `is provided as ${places.join(' and as ')}, which may answer differently`;
    return { differ: rivals, rivals };
  }
}

/** One instance, or two that Nest made in the same way, as for a class that two modules list. */
function areAlike(one: Provider, other: Provider, seen: Set<Provider>): boolean {
  if (one === other || seen.has(one)) return true;
  if (one.instance === other.instance && (one.instance !== null || !one.isFactory)) return true;
  if (one.isNotMetatype || one.metatype !== other.metatype || one.token !== other.token) {
    return false;
  }
  const [ours, theirs] = [dependenciesOf(one), dependenciesOf(other)];
  const path = new Set(seen).add(one);
  return (
    ours.length === theirs.length && ours.every((each, at) => areAlike(each, theirs[at]!, path))
  );
}

function nameOf({ name }: Provider): string {
  return String(name);
}
