import { evaluate } from '../options/parsers.js';
import type { Settings } from '../options/settings.js';
import type { Runtime } from '../runtime/runtime.js';
import type { Telemetry } from '../telemetry/telemetry.js';
import { Snapshot } from './arguments.js';
import { Call, type Target } from './call.js';
import type { ReadPath } from './read-path.js';
import { findScope, type Scope } from './scopes.js';

/** A miss holds some kilobytes until it is answered, so a longer list is answered in parts. */
const MAX_IDS_AT_ONCE = 5_000;

const neverAborts = (): AbortSignal => new AbortController().signal;

/** Where every guarded call enters: it either runs uncached, or goes to the read path. */
export class Guard {
  constructor(
    private readonly settings: Settings,
    private readonly reads: ReadPath,
    private readonly runtime: Runtime,
    private readonly telemetry: Telemetry,
  ) {}

  /** Answers one call of a target. May throw at once, in place of rejecting. */
  call(
    target: Target,
    self: unknown,
    args: readonly unknown[],
    givenScope?: Scope,
    onCall?: (call: Call) => void,
  ): Promise<unknown> {
    const scope = this.scopeOf(target, self, args, givenScope);
    if (scope === undefined) return Promise.resolve(target.load(self, args, neverAborts));
    const call = new Call(target, self, args, scope, this.runtime.moment());
    onCall?.(call);
    return this.reads.answer(call);
  }

  /** Answers a call of a batch target: the values that its ids have, in the order of the ids. */
  async callMany(
    target: Target,
    self: unknown,
    args: readonly [ids: readonly unknown[], ...others: unknown[]],
    givenScope?: Scope,
  ): Promise<unknown[] | Map<unknown, unknown>> {
    const scope = this.scopeOf(target, self, args, givenScope);
    const calls = this.callsOf(target, self, args, scope ?? null);
    const ids = calls.map((call) => call.args[0]);
    const { size, givesRows } = target.batch!;
    const values = await (scope === undefined
      ? inParts(calls, size, (run) => loadUncached(target, run, args.slice(1)))
      : inParts(calls, size * Math.ceil(MAX_IDS_AT_ONCE / size), (part) =>
          Promise.all(part.map((call) => this.reads.answer(call))),
        ));
    const isFound = (value: unknown): boolean => value !== null && value !== undefined;
    if (givesRows) return values.filter(isFound);
    return new Map(
      ids.map((id, at) => [id, values[at]] as const).filter(([, value]) => isFound(value)),
    );
  }

  /** One call for each different key among the ids. */
  callsOf(
    target: Target,
    self: unknown,
    args: readonly [ids: readonly unknown[], ...others: unknown[]],
    scope: Scope,
  ): Call[] {
    const others = new Snapshot(args.slice(1));
    const signal = evaluate(target.policy.signalOf, self, args);
    const began = this.runtime.moment();
    const calls = new Map<string, Call>();
    for (const id of args[0]) {
      const call = new Call(target, self, [id, ...others.args], scope, began, others);
      call.signal = signal;
      if (!calls.has(call.key)) calls.set(call.key, call);
    }
    return [...calls.values()];
  }

  isBypassed({ policy }: Target, self: unknown, args: readonly unknown[]): boolean {
    return policy.bypass !== undefined && Boolean(Reflect.apply(policy.bypass, self, args));
  }

  /** The scope to cache the call in, or `undefined` if it must run uncached. */
  private scopeOf(
    target: Target,
    self: unknown,
    args: readonly unknown[],
    given: Scope | undefined,
  ): Scope | undefined {
    if (!this.settings.enabled) return undefined;
    const isBypassed = this.isBypassed(target, self, args);
    const scope = isBypassed ? undefined : findScope(this.settings, given);
    if (scope === undefined)
      this.telemetry.bypassed(target.meter, isBypassed ? 'bypass' : 'lost-scope');
    return scope;
  }
}

/** Answers `size` calls at a time. */
async function inParts(
  calls: Call[],
  size: number,
  answer: (part: Call[]) => Promise<unknown[]>,
): Promise<unknown[]> {
  if (calls.length <= size) return calls.length > 0 ? answer(calls) : [];
  for (const call of calls) call.keepArguments();
  const values: unknown[][] = [];
  for (let start = 0; start < calls.length; start += size) {
    values.push(await answer(calls.slice(start, start + size)));
  }
  return values.flat();
}

/** The result is matched to the ids all the same, so that the caller gets the same shape. */
async function loadUncached(target: Target, run: Call[], others: unknown[]): Promise<unknown[]> {
  const ids = run.map(({ args }) => args[0]);
  return target.batch!.split(await target.load(run[0]!.self, [ids, ...others], neverAborts), run);
}
