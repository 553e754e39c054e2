import { setTimeout as sleep } from 'node:timers/promises';
import { Crowd } from './crowd.js';
import type { Events, Trigger } from './events.js';
import { PauseWatch } from './pause-watch.js';
import type { Plan } from './plan.js';
import { unknownId, type Variant } from './scenarios.js';
import { type Outages, Trouble } from './trouble.js';
import type { Visit } from './visits.js';
import type { Sample, Volley } from './volley.js';
import type { Volleys } from './volleys.js';

const TICK_MS = 5;
const SAMPLE_MS = 100;
const RETRY_MS = 250;

/** One line of a run's report. */
export type Report =
  | { variant: string; phase: 'draining' | 'starting' | 'refusing' }
  | ({ variant: string; phase: 'running' } & Sample)
  | { trouble: Trouble['kind'] };

/** Who asked for a run. */
export interface Audience {
  /** Where the app listens. */
  origin: string;
  report: (line: Report) => void;
  /** Aborts when it has left. */
  signal: AbortSignal;
}

/** One press of Fire. The app sends the requests itself, as a browser opens only six connections. */
export class Run {
  private readonly pauses = new PauseWatch();
  /** For the visits that prepare a variant, and are not measured. */
  private readonly scouts = new Crowd();

  constructor(
    private readonly plan: Plan,
    private readonly audience: Audience,
    private readonly parts: { volleys: Volleys; events: Events; outages: Outages },
  ) {
    audience.signal.addEventListener('abort', () => this.scouts.leave());
  }

  /** Resolves when every variant is measured, trouble is reported, or the audience has left. */
  async perform(): Promise<void> {
    try {
      await this.checkServers();
      for (const variant of this.plan.variants) await this.measure(variant);
    } catch (error) {
      if (this.audience.signal.aborted) return;
      const trouble = error instanceof Trouble ? error.kind : await this.parts.outages.find();
      if (!trouble) throw error;
      this.audience.report({ trouble });
    } finally {
      this.pauses.stop();
      this.scouts.leave();
    }
  }

  private async measure(variant: Variant): Promise<void> {
    const { scenario, requests } = this.plan;
    const { origin, report } = this.audience;
    const { volleys } = this.parts;
    if (!volleys.isDrained) report({ variant: variant.name, phase: 'draining' });
    do await this.wait(TICK_MS);
    while (!volleys.isDrained);

    report({ variant: variant.name, phase: 'starting' });
    const ids = scenario.ids(requests);
    const urls = ids.map((id) => origin + variant.path(id));
    await volleys.use(urls, scenario.status, async (volley) => {
      await volley.crowd.connect(urls.map(() => `${origin}/ping`));
      await this.fire(variant, volley, await this.prepare(variant, [...new Set(ids)]));
    });
  }

  /** Gives every run the same start, whatever came before it. */
  private async prepare(variant: Variant, ids: number[]): Promise<Trigger | undefined> {
    const { event } = this.plan.scenario;
    const visit = (id: number): Promise<Visit> =>
      this.scouts.visit(this.audience.origin + variant.path(id));
    // After an outage of the database, a breaker stays open for a few seconds.
    while ((await visit(unknownId())).outcome === 'refused') {
      this.audience.report({ variant: variant.name, phase: 'refusing' });
      await this.wait(RETRY_MS);
    }
    this.check();
    await this.parts.events.evict(variant, ids);
    if (!event) return undefined;
    await visit(ids[0]!);
    return this.parts.events.prepare(event, variant, ids[0]!, this.audience.signal);
  }

  private async fire(variant: Variant, volley: Volley, trigger?: Trigger): Promise<void> {
    const { arrivalMs, event } = this.plan.scenario;
    const start = performance.now();
    let [eventAt, sampleAt] = [event?.atMs ?? Infinity, SAMPLE_MS];
    for (let done = false; !done;) {
      await this.wait(TICK_MS);
      const ms = performance.now() - start;
      if (ms >= eventAt) {
        eventAt = Infinity;
        volley.change = (await trigger?.()) ?? undefined;
      }
      volley.send(Math.min(ms / arrivalMs, 1));
      if (ms < sampleAt) continue;
      sampleAt = ms + SAMPLE_MS;
      const sample = volley.takeSample(ms);
      done = sample.done;
      // A server that hangs fails no query: requests only time out.
      if (done && sample.failed > 0) await this.checkServers();
      this.audience.report({ variant: variant.name, phase: 'running', ...sample });
    }
  }

  private async wait(ms: number): Promise<void> {
    await sleep(ms);
    this.check();
  }

  private async checkServers(): Promise<void> {
    await this.parts.outages.find();
    this.check();
  }

  /** Throws if the run is to end. A pause comes first, as it makes the servers seem late too. */
  private check(): void {
    this.audience.signal.throwIfAborted();
    const trouble = this.pauses.hasPaused() ? 'pause' : this.parts.outages.known();
    if (trouble) throw new Trouble(trouble);
  }
}
