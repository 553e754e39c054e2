import { Agent, get, type IncomingMessage, type RequestOptions } from 'node:http';

/** How one request ended. `ms` runs from sending it to the last byte of the response. */
export type Visit =
  | { outcome: 'answered'; ms: number }
  /** The cache turned it away on purpose, to spare the database. */
  | { outcome: 'refused' }
  | { outcome: 'failed'; reason: string };

export interface Summary {
  answered: number;
  refused: number;
  failed: number;
  /** Of the answered requests, in milliseconds; `null` if there are none. */
  p50: number | null;
  p99: number | null;
}

/** Visitors, each with a connection of its own: no request queues on their side. */
export class Crowd {
  private readonly agent = new Agent({ keepAlive: true, maxFreeSockets: Infinity });

  constructor(private readonly options: Pick<RequestOptions, 'headers' | 'timeout'> = {}) {}

  /** `expected` is the status of a right answer. */
  visit(url: string, expected = 200): Promise<Visit> {
    const sent = performance.now();
    return new Promise((resolve) => {
      const fail = (reason: string): void => resolve({ outcome: 'failed', reason });
      const read = (response: IncomingMessage): void => {
        let body = '';
        response.on('data', (chunk) => (body += String(chunk)));
        response.on('close', () => {
          if (!response.complete) return fail('a cut response');
          if (response.statusCode !== expected) return resolve(unanswered(response, body));
          resolve({ outcome: 'answered', ms: performance.now() - sent });
        });
      };
      const request = get(url, { ...this.options, agent: this.agent }, read);
      request.on('timeout', () => request.destroy(new Error('no answer in time')));
      request.on('error', (error: NodeJS.ErrnoException) => fail(error.code ?? error.message));
    });
  }

  /** Closes every connection. Visits under way fail. */
  leave(): void {
    this.agent.destroy();
  }
}

function unanswered({ statusCode }: IncomingMessage, body: string): Visit {
  const code = /"code":"(CACHE_\w+)"/.exec(body)?.[1];
  if (statusCode === 503 && code === 'CACHE_LOAD_REFUSED') return { outcome: 'refused' };
  return { outcome: 'failed', reason: code ?? `HTTP ${statusCode}` };
}

/** Percentiles are by nearest rank. They leave out errors, which would pass for fast answers. */
export function summarize(visits: readonly Visit[]): Summary {
  const times = visits
    .filter((visit) => visit.outcome === 'answered')
    .map(({ ms }) => ms)
    .sort((a, b) => a - b);
  const percentile = (p: number): number | null =>
    times[Math.ceil((p * times.length) / 100) - 1] ?? null;
  const refused = visits.filter(({ outcome }) => outcome === 'refused').length;
  const failed = visits.length - times.length - refused;
  return { answered: times.length, refused, failed, p50: percentile(50), p99: percentile(99) };
}

/** Why requests failed, each reason once. */
export function reasonsOf(visits: readonly Visit[]): string[] {
  return [...new Set(visits.flatMap((visit) => (visit.outcome === 'failed' ? visit.reason : [])))];
}
