import { performance } from 'node:perf_hooks';
import type { CacheUnavailableError } from '../../../errors.js';
import type { StoreObserver } from '../../store.interface.js';

const RETRY_EVERY = 200;
const REPEAT_WITHIN = 5_000;
const MOST_CHECKS_NEEDED = 32;

/**
 * Reports each change between healthy and degraded once, and retries until health is back.
 *
 * A server at the edge of `maxmemory` fails and recovers many times a second. It is used whenever it
 * is up, but after each new failure it must stay up twice as long before it is reported as back.
 */
export class Recovery {
  isDegraded = false;
  private closed = false;
  private timer: NodeJS.Timeout | undefined;
  private recoveredAt = -Infinity;
  /** How many attempts in a row must find it healthy, and how many have. */
  private checksNeeded = 1;
  private healthyChecks = 0;

  constructor(
    private readonly observer: StoreObserver,
    private readonly target: {
      retry(attempt: number): Promise<void>;
      isHealthy(): boolean;
      hasWork(): boolean;
    },
  ) {}

  begin(error: CacheUnavailableError): void {
    this.healthyChecks = 0;
    if (this.isDegraded || this.closed) return;
    this.isDegraded = true;
    const isRepeat = performance.now() - this.recoveredAt < REPEAT_WITHIN;
    this.checksNeeded = isRepeat ? Math.min(this.checksNeeded * 2, MOST_CHECKS_NEEDED) : 1;
    this.beginQuietly();
    this.observer.degraded(error);
  }

  /** Retries without a report, for what one failed command has left to do. */
  beginQuietly(): void {
    if (!this.timer && !this.closed) this.schedule(1);
  }

  close(): void {
    this.closed = true;
    clearTimeout(this.timer);
  }

  private schedule(attempt: number): void {
    this.timer = setTimeout(() => void this.retry(attempt), RETRY_EVERY);
  }

  private async retry(attempt: number): Promise<void> {
    await this.target.retry(attempt);
    if (this.closed) return;
    this.healthyChecks = this.target.isHealthy() ? this.healthyChecks + 1 : 0;
    if (this.healthyChecks < this.checksNeeded) return this.schedule(attempt + 1);
    this.timer = undefined;
    if (this.target.hasWork()) this.schedule(1);
    if (!this.isDegraded) return;
    this.isDegraded = false;
    this.recoveredAt = performance.now();
    this.observer.recovered();
  }
}
