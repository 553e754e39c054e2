import { AsyncResource } from 'node:async_hooks';
import { performance } from 'node:perf_hooks';
import type { SharedValue } from '../../envelope/shared-value.js';
import type { Policy } from '../../options/policy.js';
import { isObject } from '../../runtime/objects.js';
import type { Subject } from '../../telemetry/meter.js';
import type { Telemetry } from '../../telemetry/telemetry.js';
import type { Call } from '../call.js';

/** This often, in milliseconds, a call goes the long way, so that the tier sees the key in use. */
const TOUCH_EVERY = 250;
const LONGEST_ARGUMENT = 128;

/** Made outside any request, as a promise keeps alive the async context that it was made in. */
const lastingPromise = AsyncResource.bind((value: unknown) => Promise.resolve(value));

interface Shortcut extends Subject {
  readonly value: SharedValue;
  /** The one answer to every call, if the value is immutable. */
  shared: Promise<unknown> | undefined;
  /** On the monotonic clock. */
  readonly until: number;
  /** Never after `until`, so that one comparison serves both. */
  touchAt: number;
}

/**
 * An index of the memory tier by one method's argument, which spares a hit the making of its key:
 * that takes longer than all the rest. The tier adds and removes each shortcut with its entry.
 */
export class Shortcuts {
  private readonly byArgument = new Map<unknown, Shortcut>();

  constructor(
    private readonly immutable: boolean,
    private readonly telemetry: Telemetry,
  ) {}

  /** Whether a hit in memory runs nothing of this policy's. */
  static suit({ memoryTtl, bypass, renew, refreshAhead }: Policy): boolean {
    return memoryTtl > 0 && !bypass && !renew && !refreshAhead;
  }

  answer(args: readonly unknown[]): Promise<unknown> | undefined {
    const shortcut = args.length > 1 ? undefined : this.byArgument.get(args[0]);
    // Decoding can fail, and only the long way recovers from that.
    if (!shortcut?.value.isReady(this.immutable)) return undefined;
    const now = performance.now();
    if (now >= shortcut.touchAt) {
      shortcut.touchAt = Math.min(now + TOUCH_EVERY, shortcut.until);
      return undefined;
    }
    this.telemetry.hit(shortcut, 'memory');
    return this.immutable
      ? (shortcut.shared ??= lastingPromise(shortcut.value.take(true)))
      : Promise.resolve(shortcut.value.take(false));
  }

  /** Returns what removes it again. */
  add(call: Call, value: SharedValue, until: number): (() => void) | undefined {
    const { args, key, scope, meter } = call;
    const [argument] = args;
    if (args.length > 1 || !isIndexable(argument)) return undefined;
    this.byArgument.set(argument, {
      key,
      scope,
      meter,
      value,
      shared: undefined,
      until,
      touchAt: 0,
    });
    return () => this.byArgument.delete(argument);
  }
}

/** An object can change, and a long text would be kept beyond what the tier has counted. */
function isIndexable(value: unknown): boolean {
  return typeof value === 'string' ? value.length <= LONGEST_ARGUMENT : !isObject(value);
}
