import type { ModulesContainer } from '@nestjs/core';
import { isObject, prototypeOf } from '../../runtime/objects.js';

type Module = ReturnType<ModulesContainer['get']> & {};
export type Provider = ReturnType<Module['providers']['get']> & {};

export function providersOf(modules: ModulesContainer): Provider[] {
  return [...modules.values()].flatMap(({ providers, controllers, injectables }) => [
    ...providers.values(),
    ...controllers.values(),
    ...injectables.values(),
  ]);
}

/** The prototype of what a provider makes. That of a factory is known once it has run. */
export function prototypeIn({ instance, metatype, isFactory }: Provider): object | null {
  const ofClass = isFactory ? null : (metatype?.prototype as object | undefined);
  return ofClass ?? (isObject(instance) ? prototypeOf(instance) : null);
}
