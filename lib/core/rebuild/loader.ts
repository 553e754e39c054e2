import { Injectable } from '@nestjs/common';
import { performance } from 'node:perf_hooks';
import { CacheLoadTimeoutError } from '../../errors.js';
import type { Slot } from '../../lock/load-slots.js';
import { CallContext } from '../../runtime/call-context.js';
import { Timers } from '../../runtime/timers.js';
import { OpenTelemetry } from '../../telemetry/open-telemetry.js';
import { Telemetry } from '../../telemetry/telemetry.js';
import type { Call } from '../call.js';
import type { Result } from './outcome.js';
import { isNotFound } from './sealer.js';

/** A run of the guarded method, as the code inside it can find it. */
export class Load {
  readonly controller = new AbortController();

  constructor(
    readonly id: string,
    readonly slot: Slot,
  ) {}
}

/** Runs the guarded method, for `loadTimeout` at most. */
@Injectable()
export class Loader {
  constructor(
    private readonly context: CallContext,
    private readonly timers: Timers,
    private readonly telemetry: Telemetry,
    private readonly otel: OpenTelemetry,
  ) {}

  /** The load that the running code is inside: the innermost, or that of the entry `id`. */
  enclosing(id?: string): Load | undefined {
    return this.context.find(Load, (load) => id === undefined || load.id === id);
  }

  /** Never rejects. */
  async run(call: Call, slot: Slot, background: boolean): Promise<[Result, duration: number]> {
    const span = this.otel.begin('load', call.meter.method);
    const began = performance.now();
    this.telemetry.loadBegan(call);
    const result = await span.within(() => this.race(call, new Load(call.id, slot), background));
    const duration = performance.now() - began;

    this.telemetry.loadEnded(call, { duration, background, outcome: result.status });
    if (result.status === 'failure') {
      span.fail();
      this.telemetry.error(background ? 'refresh' : 'load', result.error, call);
    }
    span.end();
    return [result, duration];
  }

  private race(call: Call, load: Load, background: boolean): Promise<Result> {
    const { target, self, args, policy } = call;
    return new Promise((resolve) => {
      const cancel = this.timers.after(policy.loadTimeout, () => {
        const error = new CacheLoadTimeoutError(call.key, policy.loadTimeout);
        resolve({ status: 'failure', error });
        load.controller.abort(error);
      });
      const work = (): unknown => target.load(self, args, () => load.controller.signal);
      void this.context
        .run(load, work, background)
        .then(
          (value) => resolve({ status: 'value', value }),
          (error) => resolve({ status: this.isAnswer(call, error) ? 'answer' : 'failure', error }),
        )
        .finally(cancel);
    });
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
