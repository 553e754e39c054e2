import type { ModulesContainer } from '@nestjs/core';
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
export function dependenciesOf(provider: Provider): Provider[] {
  const properties = provider.getPropertiesMetadata()?.map(({ wrapper }) => wrapper);
  // `flat` drops the holes that missing optional dependencies leave.
  return [provider.getCtorMetadata() ?? [], properties ?? []].flat();
}
