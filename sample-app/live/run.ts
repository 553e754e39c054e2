import { setTimeout as sleep } from 'node:timers/promises';
import { Crowd } from './crowd.js';
import type { Events, Trigger } from './events.js';
import type { Plan } from './plan.js';
import { unknownId, type Variant } from './scenarios.js';
import { Trouble } from './trouble.js';
import type { Visit } from './visits.js';
import type { Sample, Volley } from './volley.js';
import type { Volleys } from './volleys.js';
import type { Watch } from './watch.js';

const TICK_MS = 5;
const SAMPLE_MS = 100;
const RETRY_MS = 250;

type Phase = 'draining' | 'starting' | 'refusing';

/** One line of a run's report. */
export type Report =
  | { variant: string; phase: Phase }
  | ({ variant: string; phase: 'running' } & Sample)
  | { trouble: Trouble['kind']; detail: string };

/** Who asked for a run. */
export interface Audience {
  /** Where the app listens. */
  origin: string;
  report: (line: Report) => void;
}

/** One press of Fire. The app sends the requests itself, as a browser opens only six connections. */
export class Run {
  /** For the visits that prepare a variant, and are not measured. */
  private readonly scouts = new Crowd();

  constructor(
    private readonly plan: Plan,
    private readonly audience: Audience,
    private readonly parts: { volleys: Volleys; events: Events; watch: Watch },
  ) {
    parts.watch.signal.addEventListener('abort', () => this.scouts.leave());
  }

  /** Measures every variant. No step has a time limit of its own: the watch ends the run. */
  async perform(): Promise<void> {
    const { scenario, variants } = this.plan;
    await this.parts.watch.checkServers();
    const rounds = scenario.together ? [variants] : variants.map((variant) => [variant]);
    for (const round of rounds) await this.measure(round);
  }

  /** Sends a crowd to each of these variants, at the same time. */
  private async measure(variants: readonly Variant[]): Promise<void> {
    const { scenario, requests } = this.plan;
    const { volleys, events, watch } = this.parts;
    if (!volleys.areDrained) this.announce(variants[0]!, 'draining');
    do await this.wait(TICK_MS);
    while (!volleys.areDrained);

    this.announce(variants[0]!, 'starting');
    const ids = scenario.ids(requests);
    const round = variants.map((variant) => {
      const urls = ids.map((id) => this.audience.origin + variant.path(id));
      return volleys.add(variant, urls, scenario, watch.signal);
    });
    for (const { crowd, variant } of round) {
      await crowd.connect(ids.map(() => `${this.audience.origin}/ping`));
      await this.prepare(variant, [...new Set(ids)]);
    }
    const { event } = scenario;
    await this.fire(round, event && (await events.prepare(event, variants, ids[0]!, watch.signal)));
    for (const { crowd } of round) crowd.leave();
  }

  /** Gives every run the same start, whatever came before it. */
  private async prepare(variant: Variant, ids: number[]): Promise<void> {
    const visit = (id: number): Promise<Visit> =>
      this.scouts.visit(this.audience.origin + variant.path(id));
    // After an outage of the database, a breaker stays open for a few seconds.
    while ((await visit(unknownId())).outcome === 'refused') {
      this.announce(variant, 'refusing');
      await this.wait(RETRY_MS);
    }
    this.parts.watch.check();
    await this.parts.events.evict(variant, ids);
    if (this.plan.scenario.event) expectProducts([await visit(ids[0]!)]);
    this.parts.watch.check();
  }

  private async fire(round: Volley[], trigger?: Trigger): Promise<void> {
    const { arrivalMs, event } = this.plan.scenario;
    let start = performance.now();
    let [eventAt, sampleAt] = [event?.atMs ?? Infinity, SAMPLE_MS];
    for (let done = false; !done;) {
      await this.wait(TICK_MS);
      let ms = performance.now() - start;
      if (ms >= eventAt) {
        const change = (await trigger?.()) ?? undefined;
        for (const volley of round) volley.change = change;
        // The clock waits for a slow event, so that the rest of the crowd still comes after it.
        [ms, start, eventAt] = [eventAt, performance.now() - eventAt, Infinity];
      }
      for (const volley of round) volley.send(Math.min(ms / arrivalMs, 1));
      if (ms < sampleAt) continue;
      sampleAt = ms + SAMPLE_MS;
      done = await this.sample(round, ms);
    }
  }

  /** Reports the figures so far, and tells whether they are the last. */
  private async sample(round: Volley[], ms: number): Promise<boolean> {
    for (const { visits } of round) expectProducts(visits);
    const done = round.every((volley) => volley.isDone);
    const samples = round.map((volley) => volley.takeSample(ms, done));
    // A cache answers without its database, so good figures do not show that the servers are up.
    if (done) await this.parts.watch.checkServers();
    round.forEach(({ variant }, index) => {
      this.audience.report({ variant: variant.name, phase: 'running', ...samples[index]! });
    });
    return done;
  }

  private announce({ name }: Variant, phase: Phase): void {
    this.audience.report({ variant: name, phase });
  }

  private async wait(ms: number): Promise<void> {
    await sleep(ms);
    this.parts.watch.check();
  }
}

function expectProducts(visits: readonly Visit[]): void {
  const missing = visits.find((visit) => visit.outcome === 'missing');
  if (missing) throw new Trouble('missing', missing.reason);
}
