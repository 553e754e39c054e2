import type { FlightParts } from '../flight/load.js';
import { evaluate } from '../options/parsers.js';
import { resultTagsOf } from '../options/policy.js';
import { findScope, type Scope } from '../options/scopes.js';
import { Call, type Target } from '../read/call.js';
import type { Invalidator } from '../validity/invalidator.js';
import { Snapshot } from '../values/arguments.js';
import type { ReadPath } from './read-path.js';
import type { Follower } from '../validity/validity.js';

export interface GuardParts extends FlightParts {
  readonly reads: ReadPath;
  readonly invalidator: Invalidator;
}

/** A miss holds some kilobytes until it is answered, so a longer list is answered in parts. */
const MAX_IDS_AT_ONCE = 5_000;

const neverAborts = (): AbortSignal => new AbortController().signal;

/** Where every guarded call enters: it either runs uncached, or goes to the read path. */
export class Guard {
  constructor(private readonly parts: GuardParts) {}

  /** Answers one call of a target. May throw at once, in place of rejecting. */
  call(
    target: Target,
    self: unknown,
    args: readonly unknown[],
    givenScope?: Scope,
    onCall?: (call: Call) => void,
  ): Promise<unknown> {
    const scope = this.scopeOf(target, self, args, givenScope);
    if (scope === undefined) return this.runUncached(target, self, args);
    const { runtime, validity, reads } = this.parts;
    const call = new Call(target, self, args, scope, runtime.moment(), validity);
    onCall?.(call);
    return call.outer ? validity.aside(() => reads.answer(call)) : reads.answer(call);
  }

  /** Answers a call of a batch target: the values that its ids have, in the order of the ids. */
  async callMany(
    target: Target,
    self: unknown,
    args: readonly [ids: readonly unknown[], ...others: unknown[]],
    givenScope?: Scope,
  ): Promise<unknown> {
    const scope = this.scopeOf(target, self, args, givenScope);
    if (scope === undefined) return this.runUncached(target, self, args);
    target.meter.batches++;
    const calls = this.callsOf(target, self, args, scope);
    const answer = (call: Call): Promise<unknown> => this.parts.reads.answer(call);
    return resultOf(
      target,
      calls,
      await this.parts.validity.aside(() => answerEach(calls, answer)),
    );
  }

  /** A batch method still gets `maxBatch` ids at most, and its caller the same shape. */
  async runUncached(target: Target, self: unknown, args: readonly unknown[]): Promise<unknown> {
    const { batch } = target;
    if (!batch) {
      const value = await target.load(self, args, neverAborts);
      this.tellResults([{ policy: target.policy, self, args }], [value]);
      return value;
    }
    const calls = this.callsOf(target, self, args, null);
    const others = args.slice(1);
    const values = await inParts(calls, batch.size, async (run) => {
      const ids = run.map((call) => call.args[0]);
      return batch.split(await target.load(self, [ids, ...others], neverAborts), run);
    });
    this.tellResults(calls, values);
    return resultOf(target, calls, values);
  }

  /** The one call of a target; for a batch, one for each different key among the ids. */
  callsOf(target: Target, self: unknown, args: readonly unknown[], scope: Scope): Call[] {
    const { validity } = this.parts;
    const began = this.parts.runtime.moment();
    if (!target.batch) return [new Call(target, self, args, scope, began, validity)];
    const others = new Snapshot(args.slice(1));
    const signal = evaluate(target.policy.signalOf, self, args);
    const calls = new Map<string, Call>();
    for (const id of args[0] as readonly unknown[]) {
      const call = new Call(target, self, [id, ...others.args], scope, began, validity, others);
      call.signal = signal;
      call.siblings = calls;
      if (!calls.has(call.key)) calls.set(call.key, call);
    }
    return [...calls.values()];
  }

  reasonToBypass(
    { policy }: Target,
    self: unknown,
    args: readonly unknown[],
  ): 'bypass' | ReturnType<Follower['reasonToBypass']> {
    if (this.parts.invalidator.transaction) return 'bypass';
    if (policy.bypass && Reflect.apply(policy.bypass, self, args)) return 'bypass';
    return this.parts.validity.follower?.reasonToBypass(policy, args);
  }

  /** The scope to cache the call in, or `undefined` if it must run uncached. */
  private scopeOf(
    target: Target,
    self: unknown,
    args: readonly unknown[],
    given: Scope | undefined,
  ): Scope | undefined {
    if (!this.parts.settings.enabled) return undefined;
    const reason = this.reasonToBypass(target, self, args);
    const scope = reason ? undefined : findScope(this.parts.settings, given);
    if (scope !== undefined) return scope;
    this.parts.telemetry.bypassed(target.meter, reason ?? 'lost-scope');
    if (reason && this.parts.validity.sources) this.tellOuter(target, self, args, given);
    return undefined;
  }

  /** A load that makes an uncached call is still evicted with that call's entry. */
  private tellOuter(target: Target, self: unknown, args: readonly unknown[], given?: Scope): void {
    try {
      const scope = findScope(this.parts.settings, given) ?? null;
      for (const call of this.callsOf(target, self, args, scope)) call.tellOuter();
    } catch {
      // Its arguments make no key, as a transaction's manager does not, so it has no entry.
    }
  }

  /** And with that entry's `resultTags`. */
  private tellResults(calls: Pick<Call, 'policy' | 'self' | 'args'>[], values: unknown[]): void {
    const outer = this.parts.validity.sources;
    try {
      outer?.add(calls.flatMap((call, index) => resultTagsOf(call, values[index])));
    } catch (error) {
      outer!.refuse(error as Error);
    }
  }
}

/** What the caller gets, given a value for each of its calls. A batch leaves out those with none. */
export function resultOf({ batch }: Target, calls: Call[], values: unknown[]): unknown {
  if (!batch) return values[0];
  const isFound = (value: unknown): boolean => value !== null && value !== undefined;
  if (batch.givesRows) return values.filter(isFound);
  const pairs = calls.map(({ givenId }, index) => [givenId, values[index]] as const);
  return new Map(pairs.filter(([, value]) => isFound(value)));
}

/** Does the same for each call of a target. A part is a whole number of runs. */
export function answerEach<T>(calls: Call[], answer: (call: Call) => Promise<T>): Promise<T[]> {
  const size = calls[0]?.target.batch?.size ?? 1;
  const partSize = size * Math.ceil(MAX_IDS_AT_ONCE / size);
  return inParts(calls, partSize, (part) => Promise.all(part.map(answer)));
}

/** Answers `size` calls at a time. */
async function inParts<T>(
  calls: Call[],
  size: number,
  answer: (part: Call[]) => Promise<T[]>,
): Promise<T[]> {
  if (calls.length <= size) return calls.length > 0 ? answer(calls) : [];
  for (const call of calls) call.keepArguments();
  const values: T[][] = [];
  for (let start = 0; start < calls.length; start += size) {
    values.push(await answer(calls.slice(start, start + size)));
  }
  return values.flat();
}
