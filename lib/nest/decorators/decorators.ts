/* eslint-disable @typescript-eslint/no-explicit-any -- with no method in sight, all options fit */
import type {
  HotCacheEvictOptions,
  HotCacheManyOptions,
  HotCacheOptions,
  ArgsOf,
  AsyncMethod,
  ResultOf,
  NoInfer,
} from '../../options/cache-policy.interface.js';
import { declare } from './declaration.js';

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
