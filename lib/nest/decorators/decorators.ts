/* eslint-disable @typescript-eslint/no-explicit-any -- with no method in sight, all options fit */
import { Inject, Logger, Optional } from '@nestjs/common';
import { defer, isObservable, lastValueFrom } from 'rxjs';
import { CacheConfigError } from '../../errors.js';
import type {
  ArgsOf,
  AsyncMethod,
  HotCacheEvictOptions,
  HotCacheManyOptions,
  HotCacheOptions,
  NoInfer,
  ResultOf,
} from '../../options/cache-policy.interface.js';
import { isObject } from '../../runtime/objects.js';
import { LOG_CONTEXT } from '../../telemetry/quiet-logger.js';
import { hearingEvictAfter } from '../../validity/write.js';
import { copyOf } from '../../values/arguments.js';
import { whyUncacheable } from '../routes/route.js';

/**
 * Under `applyDecorators`, `Method` is a bare `CallableFunction`, and nothing can be checked.
 * TypeScript 5.1 infers `Method` only if the last branch names it too.
 */
type DescriptorOf<Method> = CallableFunction extends Method
  ? unknown
  : Method extends AsyncMethod
    ? { value?: Method }
    : { value?: Method } & 'a method that returns a Promise or an Observable';

/**
 * TypeScript infers `This` and `Method` from the method that is decorated. The `object` keeps
 * this a `MethodDecorator`, whatever `This` is.
 */
type AsyncMethodDecorator<This, Method> = (
  target: This | object,
  name: string | symbol,
  descriptor: DescriptorOf<Method>,
) => void;

/**
 * Caches what a method returns, and runs it once for the whole fleet when the entry is missing or
 * has expired. The method returns a Promise, or is declared to return an Observable.
 */
export function HotCache<Method extends CallableFunction = any, This = any>(
  options: HotCacheOptions<ArgsOf<Method>, ResultOf<Method>, NoInfer<This>> = {},
): AsyncMethodDecorator<This, Method> {
  return declare('HotCache', options) as AsyncMethodDecorator<This, Method>;
}

/** The options that fit a batch method: `idOf` goes with an array, and not with a `Map`. */
type ManyOptionsOf<Method, This> = CallableFunction extends Method
  ? HotCacheManyOptions
  : ArgsOf<Method> extends [readonly (infer Id)[], ...infer Others]
    ? ResultOf<Method> extends ReadonlyMap<unknown, infer Value>
      ? HotCacheManyOptions<Id, Others, Value, This> & { idOf?: never }
      : ResultOf<Method> extends readonly (infer Row)[]
        ? HotCacheManyOptions<Id, Others, NonNullable<Row>, This> & { idOf: unknown }
        : HotCacheManyOptions & 'a method that returns an array of rows or a Map by id'
    : HotCacheManyOptions & 'a method whose first parameter is an array of ids';

/**
 * Caches each id of a method that takes many, under the entries that `@HotCache` would make. The
 * method runs with only the ids that this process must load, and calls of one tick share a run.
 * The caller gets the rows, or a `Map`, in the order of its ids and without those that have none.
 */
export function HotCacheMany<Method extends CallableFunction = any, This = any>(
  options: ManyOptionsOf<Method, NoInfer<This>>,
): AsyncMethodDecorator<This, Method> {
  return declare('HotCacheMany', options) as AsyncMethodDecorator<This, Method>;
}

/**
 * Evicts entries when the method has returned or thrown, and before its caller knows. The method
 * can name more with `evictAfter`. If Redis is unreachable the result stands, and the eviction is
 * sent on recovery. If the process dies first, another process evicts.
 */
export function HotCacheEvict<Method extends CallableFunction = any, This = any, Of = This>(
  options: HotCacheEvictOptions<ArgsOf<Method>, ResultOf<Method>, NoInfer<This>, Of> = {},
): AsyncMethodDecorator<This, Method> {
  return declare('HotCacheEvict', options) as AsyncMethodDecorator<This, Method>;
}

// Registered symbols and strings, as an application may load both the ESM and the CommonJS build.
/** The injection token of the link to the interceptor, and the property under which an instance holds it. */
export const INTERCEPTOR = Symbol.for('nestjs-cache-guard:interceptor');
const DECLARATIONS = 'nestjs-cache-guard:declarations';

type Method = (this: unknown, ...args: unknown[]) => unknown;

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

/** Runs a write where there is no cache: `evictAfter` does nothing in it. */
export const NO_CACHE: Invoker = {
  invoke: (...call) =>
    hearingEvictAfter(
      () => {},
      () => runOriginal(...call),
    ),
};

function wrap(declaration: Declaration): Method {
  const { decorator, prototype, name, method, returnsObservable } = declaration;
  const isWrite = decorator === 'HotCacheEvict';
  let warned = false;
  /** Known only at the first call, when the method's other decorators have run. */
  let isCacheable: boolean | undefined;
  return function (this: unknown, ...args) {
    const given = (this as Bound | undefined)?.[INTERCEPTOR];
    const link = given?.brand === INTERCEPTOR ? given : undefined;
    if (!link && !warned) warnUnbound(declaration);
    warned ||= !link;
    isCacheable ??= !whyUncacheable(prototype, name);
    if (!isWrite && !(link && isCacheable)) return method.apply(this, args);
    if (!returnsObservable) return (link?.invoker ?? NO_CACHE).invoke(declaration, this!, args);
    // The caller may change an argument before it subscribes.
    const kept = isWrite ? args : [...copyOf(args)];
    return defer(() => (link?.invoker ?? NO_CACHE).invoke(declaration, this!, kept));
  };
}

/** Runs the method as it was written. An Observable gives its last value. */
export function runOriginal(
  declaration: Declaration,
  self: unknown,
  args: readonly unknown[],
): unknown {
  const { decorator, prototype, name, method, returnsObservable } = declaration;
  const result: unknown = Reflect.apply(method, self, args);
  if (!isObservable(result)) return result;
  if (returnsObservable) return lastValueFrom(result, { defaultValue: undefined });
  throw new CacheConfigError(
    `@${decorator} on ${labelOf(prototype, name)}: it returned an Observable. Declare the return ` +
      'type as Observable<T>, and import Observable as a value, not with `import type`.',
  );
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
