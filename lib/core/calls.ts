import { evaluate } from '../options/parsers.js';
import type { Scope } from '../options/scopes.js';
import { Call, type Target } from '../read/call.js';
import type { ReadParts } from '../read/reader.js';
import { Snapshot } from '../values/arguments.js';

/** A miss holds some kilobytes until it is answered, so a longer list is answered in parts. */
const MAX_IDS_AT_ONCE = 5_000;

/** What a caller has asked for: one entry, or one for each id of a batch. */
export interface Request {
  readonly target: Target;
  readonly self: unknown;
  readonly args: readonly unknown[];
}

/** The one call of a target; for a batch, one for each different key among the ids. */
export function callsOf({ target, self, args }: Request, scope: Scope, parts: ReadParts): Call[] {
  const { runtime, validity } = parts;
  const began = runtime.moment();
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
export async function inParts<T>(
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
