import { AsyncResource } from 'node:async_hooks';
import type { Policy } from '../options/policy.js';
import { detach } from '../runtime/objects.js';
import type { Meter, Subject } from '../telemetry/meter.js';
import { isShort } from '../values/default-key.js';
import type { SharedValue } from '../values/shared-value.js';
import type { Call } from './call.js';
import type { Entry } from './entry.js';

/** A promise keeps alive the async context that it was made in, which would be a request's. */
const resolveOutside = AsyncResource.bind((value: unknown) => Promise.resolve(value));

/**
 * A hit in memory that the next call with the same id can repeat, with one lookup and no key. It is
 * listed in its method's `hits` only while the local cache has the entry.
 */
export class MemoryHit implements Subject {
  readonly policy: Policy;
  readonly meter: Meter;
  /** The answer of every call, if the policy is `immutable`. */
  readonly frozen: Promise<unknown> | undefined;
  readonly value: SharedValue;
  /** How many entries the local cache had added when it last counted this one as used. */
  usedAt = -1;
  readonly key: string;
  readonly scope = null;
  readonly id: string;
  private readonly argument: unknown;
  private readonly hits: Map<unknown, MemoryHit>;

  /** `until` is on the process's clock. */
  constructor(
    { target, policy, key, id, args: [argument] }: Call,
    entry: Entry,
    readonly until: number,
  ) {
    [this.policy, this.meter, this.key, this.id] = [policy, target.meter, key, id];
    this.value = entry.open(policy.types);
    this.frozen = policy.immutable ? resolveOutside(this.value.take(true)) : undefined;
    this.argument = typeof argument === 'string' ? detach(argument) : argument;
    this.hits = target.hits!.set(this.argument, this);
  }

  /** Whether only time could give the next such call another answer, and it would set off no work. */
  static suits({ target, policy, args, scope }: Call, { envelope }: Entry): boolean {
    if (!target.hits || scope !== null || args.length !== 1 || !isShort(args[0])) return false;
    const { tags, renew, refreshAhead, verify } = policy;
    const isPlain =
      typeof tags !== 'function' && !renew && !refreshAhead && verify === 0 && !policy.session;
    return isPlain && envelope.kind !== 'not-found';
  }

  forget(): void {
    this.hits.delete(this.argument);
  }
}
