import { Injectable, type OnModuleDestroy } from '@nestjs/common';

interface Turn {
  tab: string | undefined;
  stop: AbortController;
}

/** Lets one run go at a time, as two would spoil each other's figures. */
@Injectable()
export class Turns implements OnModuleDestroy {
  private current: Turn | undefined;

  get isTaken(): boolean {
    return this.current?.stop.signal.aborted === false;
  }

  /**
   * Returns what ends the turn, or nothing if it is someone else's. A tab takes over its own:
   * after Stop and Fire, its new request may come before the news that it closed the old one.
   */
  take(tab: string | undefined): AbortController | undefined {
    if (this.isTaken && (tab === undefined || tab !== this.current?.tab)) return undefined;
    this.current?.stop.abort();
    this.current = { tab, stop: new AbortController() };
    return this.current.stop;
  }

  onModuleDestroy(): void {
    this.current?.stop.abort();
  }
}
