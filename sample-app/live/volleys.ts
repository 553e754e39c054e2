import { Injectable, type OnModuleDestroy } from '@nestjs/common';
import { setTimeout as sleep } from 'node:timers/promises';
import { QueryMeter } from './query-meter.js';
import { Volley } from './volley.js';

const POLL_MS = 10;

/**
 * Keeps a volley until it has drained. That can be long after its run was stopped: its queries
 * still wait for the database, and would hold up those of the next run.
 */
@Injectable()
export class Volleys implements OnModuleDestroy {
  private current: Volley | undefined;

  constructor(private readonly meter: QueryMeter) {}

  get isDrained(): boolean {
    return !this.current;
  }

  /** Gives `work` a new volley, whose queries are counted. The last one must have drained. */
  async use(
    urls: string[],
    status: number,
    work: (volley: Volley) => Promise<void>,
  ): Promise<void> {
    const volley = (this.current = new Volley(urls, status));
    this.meter.start(volley.queries);
    try {
      await work(volley);
    } finally {
      void this.drain(volley);
    }
  }

  onModuleDestroy(): void {
    this.current?.crowd.leave();
  }

  private async drain(volley: Volley): Promise<void> {
    while (!volley.isDrained) await sleep(POLL_MS);
    volley.crowd.leave();
    this.meter.stop();
    this.current = undefined;
  }
}
