import { CacheConfigError, CacheLoadTimeoutError } from '../errors.js';
import type { CallContext } from '../runtime/call-context.js';
import type { Runtime } from '../runtime/runtime.js';
import type { OpenTelemetry } from '../telemetry/open-telemetry.js';
import type { Telemetry } from '../telemetry/telemetry.js';
import { copyOf } from '../values/arguments.js';
import type { Call } from '../read/call.js';
import { isNotFound } from '../options/answers.js';
import { MergedLoad } from './merged-load.js';
import type { Applicant, LoadResult, MethodResult, Run } from './run.js';
import type { Sources } from '../validity/sources.js';
import type { Validity } from '../validity/validity.js';

/** What a run gave: a value for each call, or one error for all. */
type RunResult =
  { status: 'value'; values: unknown[] } | Exclude<MethodResult, { status: 'value' }>;

/** Runs the guarded method, for `loadTimeout` at most. */
export class Loader {
  constructor(
    private readonly validity: Validity,
    private readonly context: CallContext,
    private readonly runtime: Runtime,
    private readonly telemetry: Telemetry,
    private readonly otel: OpenTelemetry,
  ) {}

  /** Gives a result for each of the run's places. Never rejects. */
  run(run: Run): Promise<LoadResult[]> {
    const applicants = run.places.map(({ applicant }) => applicant);
    const { target, policy } = applicants[0]!.call;
    if (!target.batch) return this.attempt(run, applicants, policy.loadTimeout);
    const began = this.runtime.now();
    const timeLeft = (): number => policy.loadTimeout - Math.floor(this.runtime.now() - began);
    return new MergedLoad((some) => this.attempt(run, some, timeLeft())).run(applicants);
  }

  private attempt(run: Run, some: readonly Applicant[], timeLeft: number): Promise<LoadResult[]> {
    const calls = some.map(({ call }) => call);
    return some[0]!.context.runInAsyncScope(() => this.runOnce(run, calls, timeLeft));
  }

  private async runOnce(run: Run, calls: Call[], timeLeft: number): Promise<LoadResult[]> {
    const [first, background] = [calls[0]!, run.first.isBackground];
    const span = this.otel.begin('load', first.meter.method);
    const began = this.runtime.now();
    this.telemetry.loadBegan(first);

    const { policy, args, meter } = first;
    const sources = this.validity.begin({
      meter,
      policy,
      args,
      session: first.session,
      isScoped: first.scope !== null,
      hasDefaultKey: first.target.keyPrefix !== undefined,
      isTagged: calls.every(({ isTagged }) => isTagged),
      size: calls.length,
      isBackground: background,
    });
    const wasSame = calls.map((call) => call.currentKey() === call.key);
    const running = span.within(() => this.race(run, calls, sources, timeLeft));
    // What the method does to its arguments before it first awaits, it does on every call.
    const keys = calls.map((call) => call.currentKey());
    const result = await running;
    const duration = this.runtime.now() - began;
    await this.validity.complete(sources, result.status === 'value' ? result.values : undefined);

    const batch = first.target.batch && { batchSize: calls.length };
    this.telemetry.loadEnded(first, { duration, background, outcome: result.status, ...batch });
    if (result.status === 'failure') {
      span.fail(result.error);
      const phase = run.first.purpose === 'verify' ? 'verify' : background ? 'refresh' : 'load';
      this.telemetry.error(phase, result.error, first);
    }
    span.end();
    return calls.map((call, index) => {
      const hasChangedKey = !wasSame[index] || call.currentKey() !== keys[index];
      return result.status === 'value'
        ? { status: 'value', value: result.values[index], duration, hasChangedKey, sources }
        : { ...result, duration, hasChangedKey, sources };
    });
  }

  private race(run: Run, calls: Call[], sources: Sources, timeLeft: number): Promise<RunResult> {
    const first = calls[0]!;
    const { loadTimeout } = first.policy;
    return new Promise((resolve) => {
      const cancel = this.runtime.after(Math.max(0, timeLeft), () => {
        const error = new CacheLoadTimeoutError(first.key, loadTimeout);
        resolve({ status: 'failure', error });
        run.controller.abort(error);
      });
      const end = (result: RunResult): void => (cancel(), resolve(result));
      const method = (): unknown => this.validity.run(sources, () => this.invoke(run, calls));
      this.context.run([run, sources], method, run.first.isBackground).then(
        (value) => end(this.split(value, calls)),
        (error) => end({ status: this.isAnswer(first, error) ? 'answer' : 'failure', error }),
      );
    });
  }

  private invoke(run: Run, calls: Call[]): unknown {
    const { target, self, meter } = calls[0]!;
    // The method may change what it is given, and a call's arguments may serve another load.
    const args = copyOf(calls[0]!.args);
    const signal = (): AbortSignal => run.controller.signal;
    if (!target.batch) return target.load(self, args, signal);

    for (let outer = run.first.parent; outer; outer = outer.first.parent) {
      if (outer.first.call.target !== target || [...outer.ids].some((id) => !run.ids.has(id)))
        continue;
      const fix = 'Its rows refer to each other in a cycle: call the uncached code.';
      throw new CacheConfigError(`${meter.method}: a load asked for its own ids. ${fix}`);
    }
    const ids = new Map(calls.map((call) => [call.id, call.args[0]]));
    return target.load(self, [copyOf([...ids.values()]), ...args.slice(1)], signal);
  }

  private split(value: unknown, calls: Call[]): RunResult {
    try {
      return { status: 'value', values: calls[0]!.target.batch?.split(value, calls) ?? [value] };
    } catch (error) {
      return { status: 'failure', error };
    }
  }

  private isAnswer(call: Call, error: unknown): boolean {
    try {
      return isNotFound(error) || Boolean(call.policy.isAnswer(error));
    } catch (mistake) {
      this.telemetry.error('load', mistake, call);
      return false;
    }
  }
}
