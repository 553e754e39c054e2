import { LRUCache } from 'lru-cache';
import { CacheConfigError, CacheLoadRefusedError } from '../errors.js';
import { isBadInput } from '../options/answers.js';
import type { Gate, Report } from '../origin/origin.js';
import type { Applicant, LoadResult } from '../origin/run.js';
import type { Call } from '../read/call.js';
import { detach } from '../runtime/objects.js';
import type { Moment, Runtime } from '../runtime/runtime.js';
import type { Telemetry } from '../telemetry/telemetry.js';

const MAX_BREAKERS = 10_000;
const MAX_NAME = 1_000;

interface Breaker {
  /** In a row. */
  failures: number;
  /** When it last opened. */
  opened: Moment;
  /** Set from when it opens until a load succeeds. `Infinity` while a trial runs. */
  openUntil?: number;
}

/**
 * Stops loads after `failures` in a row, and lets one try after each `openFor`. Each method, scope
 * and source has a breaker of its own from its first failure on.
 */
export class Breakers implements Gate {
  readonly option = 'breaker';
  private readonly breakers = new LRUCache<string, Breaker>({ max: MAX_BREAKERS });

  constructor(
    private readonly runtime: Runtime,
    private readonly telemetry: Telemetry,
  ) {}

  admit({ call }: Applicant): 'admitted' | 'breaker' {
    const openUntil = this.breakers.get(nameOf(call))?.openUntil ?? 0;
    return this.runtime.now() < openUntil ? 'breaker' : 'admitted';
  }

  begin(call: Call): Report {
    const name = nameOf(call);
    const breaker = this.breakers.get(name);
    if (breaker?.openUntil !== undefined) breaker.openUntil = Infinity;
    const began = this.runtime.moment();
    return (results, calls) => this.end(name, call, began, verdictOf(results, calls));
  }

  private end(name: string, call: Call, began: Moment, verdict: Verdict): void {
    let breaker = this.breakers.get(name);
    if (!breaker && verdict === 'fails') {
      this.breakers.set(detach(name), (breaker = { failures: 0, opened: 0 }));
    }
    // A load from before the breaker opened says nothing of the time since.
    if (!breaker || began < breaker.opened) return;
    const wasOpen = breaker.openUntil !== undefined;
    if (verdict === 'unknown') return void (wasOpen && (breaker.openUntil = 0));

    const { failures, openFor } = call.policy.breaker!;
    breaker.failures = verdict === 'fails' ? breaker.failures + 1 : 0;
    const isOpen = verdict === 'fails' && (wasOpen || breaker.failures >= failures);
    breaker.openUntil = isOpen ? this.runtime.now() + openFor : undefined;
    if (isOpen === wasOpen) return;
    if (isOpen) breaker.opened = this.runtime.moment();
    this.report(call, isOpen ? 'open' : 'closed');
  }

  /** The log names neither the scope nor the source, which may be personal. The event does. */
  private report(call: Call, state: 'open' | 'closed'): void {
    const [{ scope, meter }, source] = [call, sourceOf(call)];
    const cause = state === 'open' ? 'keeps failing' : 'works';
    const where = source !== undefined ? ' for some keys' : scope !== null ? ' in one scope' : '';
    this.telemetry.warnOf(call, `${cause}, so its breaker is ${state}${where}.`);
    const which = { ...(scope !== null && { scope }), ...(source !== undefined && { source }) };
    this.telemetry.emit({ type: 'breaker', method: meter.method, ...which, state });
  }
}

function nameOf(call: Call): string {
  return JSON.stringify([call.meter.method, call.scope, sourceOf(call)]).slice(0, MAX_NAME);
}

function sourceOf({ target, key }: Call): string | undefined {
  return target.hasManySources ? key.split(':', 1)[0] : undefined;
}

/** What a load says of the origin. */
type Verdict = 'works' | 'fails' | 'unknown';

function verdictOf(results: readonly LoadResult[], calls: readonly Call[]): Verdict {
  const errors = new Map<unknown, Call>();
  for (const [index, result] of results.entries()) {
    if (result.status !== 'failure') return 'works';
    if (!errors.has(result.error)) errors.set(result.error, calls[index]!);
  }
  return [...errors].every(([error, call]) => isOfCaller(error, call)) ? 'unknown' : 'fails';
}

/** What one caller can bring about must not stop the loads of all. */
function isOfCaller(error: unknown, call: Call): boolean {
  if (error instanceof CacheLoadRefusedError) return error.reason === 'unknown-id';
  return error instanceof CacheConfigError || isBadInput(error) || call.mayHaveAborted(error);
}
