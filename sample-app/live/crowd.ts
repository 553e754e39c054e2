import { Agent, get, type IncomingMessage, type RequestOptions } from 'node:http';
import type { Visit } from './visits.js';

/** Fewer than the 128 connections that macOS lets wait for a listener. */
const CONNECT_BATCH = 100;
/** A visitor gives up after this long, so that the demo ends even if the database hangs. */
const TIMEOUT_MS = 30_000;

/** Visitors, each with a connection of its own: no request queues on their side. */
export class Crowd {
  private readonly connections: Agent[] = [];
  /** The visitors who have connected and have made no visit yet. */
  private readonly ready: Agent[] = [];
  private hasLeft = false;

  constructor(private readonly options: Pick<RequestOptions, 'headers' | 'timeout'> = {}) {}

  /**
   * Connects one visitor to each address, for as many visits in the same order. A busy server
   * accepts connections slowly: made during a run, they would hold requests back, and be dropped
   * once its listen backlog is full.
   */
  async connect(urls: readonly string[]): Promise<void> {
    for (let first = 0; first < urls.length && !this.hasLeft; first += CONNECT_BATCH) {
      const batch = urls.slice(first, first + CONNECT_BATCH).map((url) => {
        const visitor = this.newVisitor();
        this.ready.push(visitor);
        // Only an answer shows that the server has accepted the connection.
        return this.send(visitor, url, 200);
      });
      await Promise.all(batch);
    }
  }

  /** `expected` is the status of a right answer. */
  visit(url: string, expected = 200): Promise<Visit> {
    if (this.hasLeft) return Promise.resolve({ outcome: 'failed', reason: 'the crowd has left' });
    return this.send(this.ready.shift() ?? this.newVisitor(), url, expected);
  }

  /** Closes every connection. Visits under way fail. */
  leave(): void {
    this.hasLeft = true;
    for (const connection of this.connections.splice(0)) connection.destroy();
  }

  private newVisitor(): Agent {
    const visitor = new Agent({ keepAlive: true });
    this.connections.push(visitor);
    return visitor;
  }

  private send(agent: Agent, url: string, expected: number): Promise<Visit> {
    const sentAt = performance.now();
    return new Promise((resolve) => {
      const fail = (reason: string): void => resolve({ outcome: 'failed', reason });
      const read = (response: IncomingMessage): void => {
        let body = '';
        response.on('data', (chunk) => (body += String(chunk)));
        response.on('close', () => {
          if (!response.complete) return fail('a cut response');
          if (response.statusCode !== expected) return resolve(unanswered(response, body));
          resolve({ outcome: 'answered', sentAt, ms: performance.now() - sentAt, body });
        });
      };
      const request = get(url, { timeout: TIMEOUT_MS, ...this.options, agent }, read);
      request.on('timeout', () => request.destroy(new Error('no answer in time')));
      request.on('error', (error: NodeJS.ErrnoException) => fail(error.code ?? error.message));
    });
  }
}

function unanswered({ statusCode }: IncomingMessage, body: string): Visit {
  const code = /"code":"(\w+)"/.exec(body)?.[1];
  const message = /"message":"([^"]+)"/.exec(body)?.[1];
  if (statusCode === 404 && message) return { outcome: 'missing', reason: message };
  if (statusCode === 503 && code === 'CACHE_LOAD_REFUSED') return { outcome: 'refused' };
  return { outcome: 'failed', reason: code ?? `HTTP ${statusCode}` };
}
