import { Inject, Logger, Optional } from '@nestjs/common';
import { defer, isObservable, lastValueFrom } from 'rxjs';
import { copyOf } from '../../values/arguments.js';
import { CacheConfigError } from '../../errors.js';
import { isObject } from '../../runtime/objects.js';
import { LOG_CONTEXT } from '../../telemetry/quiet-logger.js';
import { hearingEvictAfter } from '../../validity/evict-after.js';
import { whyUncacheable } from './handlers.js';

// Registered symbols and strings, as an application may load both the ESM and the CommonJS build.
/** The injection token of the link to the interceptor, and the property under which an instance holds it. */
export const INTERCEPTOR = Symbol.for('nestjs-cache-guard:interceptor');
const DECLARATIONS = 'nestjs-cache-guard:declarations';

export type Method = (this: unknown, ...args: unknown[]) => unknown;

/** One use of a decorator. Its options are checked at boot, when the module's are known. */
export interface Declaration {
  readonly decorator: 'HotCache' | 'HotCacheMany' | 'HotCacheEvict';
  /** The prototype of the class that declares the method. */
  readonly prototype: object;
  readonly name: string | symbol;
  readonly options: unknown;
  readonly method: Method;
  readonly returnsObservable: boolean;
}

/** What a decorated method needs of its application. */
export interface Invoker {
  invoke(declaration: Declaration, self: object, args: unknown[]): Promise<unknown>;
}

export interface Bound {
  /** A test's automatic mocks fill every injected property. Only the real link has the brand. */
  [INTERCEPTOR]?: { readonly brand: symbol; readonly invoker: Invoker };
}

/** The declarations of a prototype and of those above it, nearest first. */
export function declarationsOf(prototype: object | null): readonly Declaration[] {
  return (prototype && (Reflect.getMetadata(DECLARATIONS, prototype) as Declaration[])) ?? [];
}

export function cachedMethodsOf(prototype: object | null): Declaration[] {
  return declarationsOf(prototype).filter(({ decorator }) => decorator !== 'HotCacheEvict');
}

export function labelOf(instanceOrPrototype: object, name: string | symbol): string {
  return `${instanceOrPrototype.constructor.name}.${String(name)}`;
}

/**
 * Nest runs interceptors only around route handlers. So the method is wrapped, and the wrapper
 * hands each call to its own application's interceptor, by the link that Nest has injected.
 */
export function declare(decorator: Declaration['decorator'], options: unknown): MethodDecorator {
  return (prototype, name, descriptor?: PropertyDescriptor) => {
    const method = descriptor?.value as Method;
    if (typeof prototype === 'function' || typeof method !== 'function') {
      const fix = 'It works on the instance methods of a provider or a controller.';
      throw new CacheConfigError(`@${decorator} cannot decorate ${String(name)}. ${fix}`);
    }
    const returns = Reflect.getMetadata('design:returntype', prototype, name) as unknown;
    const returnsObservable = isObservableClass(returns);
    const declaration = { decorator, prototype, name, options, method, returnsObservable };

    const known = declarationsOf(prototype);
    if (known.length === 0) {
      Inject(INTERCEPTOR)(prototype, INTERCEPTOR);
      Optional()(prototype, INTERCEPTOR);
    }
    Reflect.defineMetadata(DECLARATIONS, [declaration, ...known], prototype);
    descriptor!.value = disguise(wrap(declaration), method);
  };
}

function wrap(declaration: Declaration): Method {
  const { decorator, prototype, name, method, returnsObservable } = declaration;
  let warned = false;
  /** Known only at the first call, when the method's other decorators have run. */
  let applies: boolean | undefined;
  return function (this: unknown, ...args) {
    const link = (this as Bound | undefined)?.[INTERCEPTOR];
    if (link?.brand !== INTERCEPTOR) {
      if (!warned) warnUnbound(declaration);
      warned = true;
      const run = (): unknown => method.apply(this, args);
      return decorator === 'HotCacheEvict' ? evictingNothing(run, returnsObservable) : run();
    }
    applies ??= decorator === 'HotCacheEvict' || !whyUncacheable(prototype, name);
    if (!applies) return method.apply(this, args);
    if (!returnsObservable) return link.invoker.invoke(declaration, this as object, args);
    // The caller may change an argument before it subscribes.
    const given = decorator === 'HotCacheEvict' ? args : [...copyOf(args)];
    return defer(() => link.invoker.invoke(declaration, this as object, given));
  };
}

/** Runs a write in which `evictAfter` does nothing. */
function evictingNothing(run: () => unknown, returnsObservable: boolean): unknown {
  const work = (): unknown => {
    const result = run();
    return isObservable(result) ? lastValueFrom(result, { defaultValue: undefined }) : result;
  };
  const start = (): Promise<unknown> => hearingEvictAfter(() => {}, work);
  return returnsObservable ? defer(start) : start();
}

/** Decorators that ran first have left their metadata on the method itself. */
function disguise(wrapper: Method, method: Method): Method {
  for (const key of Reflect.getOwnMetadataKeys(method)) {
    Reflect.defineMetadata(key, Reflect.getOwnMetadata(key, method), wrapper);
  }
  return Object.defineProperties(wrapper, {
    name: { value: method.name },
    length: { value: method.length },
  });
}

function isObservableClass(type: unknown): boolean {
  const prototype: unknown = typeof type === 'function' && type.prototype;
  return isObject(prototype) && 'subscribe' in prototype && 'pipe' in prototype;
}

function warnUnbound({ decorator, prototype, name }: Declaration): void {
  new Logger(LOG_CONTEXT).warn(
    `@${decorator} on ${labelOf(prototype, name)} does nothing, as no application with ` +
      'CacheGuardModule has finished making this instance. Import the module, inject the class, ' +
      'and do not call the method from a constructor or while its module loads.',
  );
}
