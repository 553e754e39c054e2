import type { Target } from '../../read/call.js';
import type { CacheInspection } from '../../read/inspect.js';
import type { Address, Operations, Peeked } from '../../core/operations.js';
import type { Scope } from '../../options/scopes.js';
import { CacheConfigError } from '../../errors.js';
import * as parse from '../../options/parsers.js';
import { idsOf } from '../batches.js';
import type { CacheHandle } from './handle.interface.js';

/** A cached method, and what its options get as `this`. */
export interface BoundMethod {
  readonly target: Target;
  readonly self: object;
  /** Set if `self` only stands in for an instance. It gives the error for whatever needs one. */
  readonly whyNoInstance?: () => Error;
}

/** Checks the arguments for a cached method. */
export function addressOf(
  { target, self }: BoundMethod,
  args: unknown,
  owner: string,
  scope?: Scope,
): Address {
  if (!Array.isArray(args)) {
    const expected = `an array of the arguments of ${target.meter.method}, such as [id]`;
    throw parse.invalid({ owner, option: 'args' }, expected, args);
  }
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
