const TICK_MS = 20;
const PAUSE_MS = 750;
/** On a crowded machine, a busy process may get as little as one part in this many of a core. */
const CROWDING = 10;

/**
 * Notices that this process stood still: stopped by a signal or a debugger, or on a laptop that
 * slept. A process that is merely busy is late too, but uses the processor meanwhile.
 */
export class PauseWatch {
  private readonly timer = setInterval(() => this.hasPaused(), TICK_MS);
  private last = now();
  private paused = false;

  hasPaused(): boolean {
    const [before, after] = [this.last, (this.last = now())];
    const unexplained = after.clock - before.clock - (after.cpu - before.cpu) * CROWDING;
    return (this.paused ||= unexplained > PAUSE_MS);
  }

  stop(): void {
    clearInterval(this.timer);
  }
}

/** In milliseconds. Unlike `performance.now()`, `Date.now()` goes on while the machine sleeps. */
function now(): { clock: number; cpu: number } {
  const { user, system } = process.cpuUsage();
  return { clock: Date.now(), cpu: (user + system) / 1000 };
}
