import type { AsyncResource } from 'node:async_hooks';
import { CacheConfigError, CacheLoadTimeoutError } from '../errors.js';
import { isNotFound } from '../options/answers.js';
import { type Call, currentKey } from '../read/call.js';
import type { Asked } from '../runtime/runtime.js';
import { Sources } from '../validity/sources.js';
import type { Environment, Validity } from '../validity/validity.js';
import { copyOf } from '../values/arguments.js';
import type { Slot } from './slots.js';

/** An `answer` is an error that is the origin's reply, such as a 404. */
type Thrown = { readonly status: 'answer' | 'failure'; readonly error: unknown };

/** How the load of one key ended. */
export type LoadResult = (
  | { readonly status: 'value'; readonly value: unknown }
  | { readonly status: 'answer'; readonly error: unknown }
  | { readonly status: 'failure'; readonly error: unknown }
) & {
  readonly duration: number;
  /** The arguments no longer made the call's key, so the result may be another key's. */
  readonly hasChangedKey: boolean;
  /** What the method read. */
  readonly sources: Sources;
  /** Set on an error that any of many ids may have caused: whether a call has all of them. */
  readonly concerns?: (call: Call) => boolean;
};

/** A call that asks for its key to be loaded. */
export interface Applicant {
  readonly call: Call;
  /** The caller's async context, in which the method must run. */
  readonly context: AsyncResource;
  /** The run of a method that it was called from. */
  readonly parent: Run | undefined;
  readonly purpose: 'miss' | 'refresh' | 'reload' | 'verify';
  readonly isBackground: boolean;
  /** Whether the store gave no answer to its read. */
  readonly isInOutage?: boolean;
}

const callOf = ({ call }: Applicant): Call => call;

/** Runs the method on one slot, for `loadTimeout` at most: for one key, or for a batch's ids. */
export class Run {
  readonly calls: readonly Call[];
  readonly began: Asked;
  private aborter: AbortController | undefined;

  constructor(
    private readonly parts: Environment & { readonly validity: Validity },
    readonly first: Applicant,
    applicants: readonly Applicant[],
    readonly slot: Slot,
  ) {
    this.calls = applicants.map(callOf);
    this.began = parts.runtime.ask();
  }

  /** Aborts when the run is past `loadTimeout`. */
  get controller(): AbortController {
    return (this.aborter ??= new AbortController());
  }

  /**
   * Whether a call from inside this run could wait for the run itself. Batches hold many keys, so
   * two of them can each need a key that the other holds.
   */
  mayBlock(id: string): boolean {
    const { call, parent } = this.first;
    return call.target.batch !== undefined || call.id === id || parent?.mayBlock(id) === true;
  }

  /** Runs the method in the first one's async context, and gives each a result. Never rejects. */
  attempt(some: readonly Applicant[]): Promise<LoadResult[]> {
    return some[0]!.context.runInAsyncScope(this.measure.bind(this, some.map(callOf)));
  }

  private async measure(calls: readonly Call[]): Promise<LoadResult[]> {
    const { otel, runtime, telemetry, validity } = this.parts;
    const { isBackground: background, purpose } = this.first;
    const first = calls[0]!;
    const span = otel.begin('load', first.meter.method);
    const began = runtime.now();
    telemetry.ran(first.meter, 'load');

    const timeLeft = first.policy.loadTimeout - Math.floor(began - this.began.time);
    const isInBackground = background || validity.sources?.isBackground;
    const sources = new Sources(calls, runtime.moment(), isInBackground);
    const keysBefore = calls.map(currentKey);
    const running = span.within(() => this.race(calls, sources, timeLeft));
    // What the method does to its arguments before it first awaits, it does on every call.
    const keys = calls.map(currentKey);
    const result = await running;
    const duration = runtime.now() - began;
    const values = Array.isArray(result) ? result : [];
    if (validity.follower) await validity.follower.complete(sources, values);

    const thrown = Array.isArray(result) ? undefined : result;
    const how = { duration, background, outcome: thrown?.status ?? ('value' as const) };
    telemetry.record('load', first, first.target.batch ? { ...how, batchSize: calls.length } : how);
    if (thrown?.status === 'failure') {
      span.fail(thrown.error);
      const phase = purpose === 'verify' ? 'verify' : background ? 'refresh' : 'load';
      telemetry.error(phase, thrown.error, first);
    }
    span.end();
    return calls.map((call, at) => {
      const hasChangedKey = keysBefore[at] !== call.key || currentKey(call) !== keys[at];
      if (thrown) return { ...thrown, duration, hasChangedKey, sources };
      return { status: 'value', value: values[at], duration, hasChangedKey, sources };
    });
  }

  /** Gives a value for each call, or one error for all. */
  private race(
    calls: readonly Call[],
    sources: Sources,
    timeLeft: number,
  ): Promise<unknown[] | Thrown> {
    const { runtime, context, validity } = this.parts;
    const { follower } = validity;
    const first = calls[0]!;
    const invoke = this.invoke.bind(this, calls);
    const method = follower ? (): unknown => follower.run(sources, invoke) : invoke;
    return new Promise((resolve) => {
      const cancel = runtime.after(Math.max(0, timeLeft), () => {
        const error = new CacheLoadTimeoutError(first.key, first.policy.loadTimeout);
        resolve({ status: 'failure', error });
        this.controller.abort(error);
      });
      context.run([this, sources], method, this.first.isBackground).then(
        (value) => (cancel(), resolve(first.target.batch ? split(value, calls) : [value])),
        (error) => (cancel(), resolve({ status: this.statusOf(first, error), error })),
      );
    });
  }

  private invoke(calls: readonly Call[]): unknown {
    const { target, self, meter } = calls[0]!;
    // The method may change what it is given, and a call's arguments may serve another load.
    const args = copyOf(calls[0]!.args);
    const signal = (): AbortSignal => this.controller.signal;
    if (!target.batch) return target.load(self, args, signal);

    for (let outer = this.first.parent; outer; outer = outer.first.parent) {
      const own = outer.first.call.target === target && new Set(this.calls.map(({ id }) => id));
      if (!own || !outer.calls.every(({ id }) => own.has(id))) continue;
      const fix = 'Its rows refer to each other in a cycle: call the uncached code.';
      throw new CacheConfigError(`${meter.method}: a load asked for its own ids. ${fix}`);
    }
    const ids = new Map(calls.map((call) => [call.id, call.args[0]]));
    return target.load(self, [copyOf([...ids.values()]), ...args.slice(1)], signal);
  }

  private statusOf(call: Call, error: unknown): Thrown['status'] {
    try {
      if (isNotFound(error) || call.policy.isAnswer(error)) return 'answer';
    } catch (mistake) {
      this.parts.telemetry.error('load', mistake, call);
    }
    return 'failure';
  }
}

function split(value: unknown, calls: readonly Call[]): unknown[] | Thrown {
  try {
    return calls[0]!.target.batch!.split(value, calls);
  } catch (error) {
    return { status: 'failure', error };
  }
}
