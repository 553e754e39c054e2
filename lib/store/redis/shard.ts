import type { Redis } from 'ioredis';
import { CacheUnavailableError } from '../../errors.js';
import { OVERTAKEN } from './reasons.js';

/** `refusing`: it answers reads, but writes get an error such as OOM. */
export type ShardState = 'up' | 'refusing' | 'down';

type Reject = (error: Error) => void;

const CHECKS_PER_TIMEOUT = 5;

/**
 * One primary, and the deadline on what is sent to it.
 *
 * The deadline is on silence, not on each command, so a long queue that moves is no outage. And
 * silence is counted in checks, not in time: a blocked event loop delays a check but does not
 * fail it, so a busy process does not drop its locks just when the load peaks.
 */
export class Shard {
  state: ShardState = 'up';
  /** Why it is not up. */
  reason = '';
  /** A key that it served when it failed, to aim probes at it. */
  probeKey = '';

  /** The commands that wait, oldest first, each with its place in the order of sending. */
  private readonly waiting = new Map<Reject, number>();
  private lastSent = 0;
  private lastAnswered = 0;
  /** What `lastAnswered` was at each of the last checks. */
  private readonly progress: number[] = [];
  private timer: NodeJS.Timeout | undefined;
  private silentChecks = 0;
  private bytesRead = 0;
  private lastInLine: unknown;

  constructor(
    private readonly timeout: number,
    private readonly node: () => Redis | undefined,
  ) {}

  get isConnected(): boolean {
    return this.node()?.status === 'ready';
  }

  /** Settles as `reply` does, unless the server goes silent first, or passes it by. */
  watch<T>(reply: Promise<T>): Promise<T> {
    if (this.waiting.size === 0) this.silentChecks = -1;
    this.timer ??= setInterval(() => this.check(), this.timeout / CHECKS_PER_TIMEOUT);
    const place = ++this.lastSent;
    return new Promise((resolve, reject) => {
      this.waiting.set(reject, place);
      const heard = (): void => {
        this.silentChecks = -1;
        if (place > this.lastAnswered) this.lastAnswered = place;
        this.waiting.delete(reject);
      };
      reply.then(
        (value) => (heard(), resolve(value)),
        (error) => (heard(), reject(error)),
      );
    });
  }

  /** Fails everything that waits. */
  failAll(reason: string): void {
    this.failBefore(Infinity, reason);
    this.stopChecking();
  }

  unavailable(): CacheUnavailableError {
    return new CacheUnavailableError(this.reason);
  }

  private check(): void {
    if (this.waiting.size === 0) return this.stopChecking();
    // A server answers in order. A command that it passed a whole timeout ago is not in its line:
    // the client has dropped it or sent it elsewhere, and other replies must not keep it waiting.
    if (this.progress.push(this.lastAnswered) > CHECKS_PER_TIMEOUT) {
      this.failBefore(this.progress.shift()!, OVERTAKEN);
    }
    this.checkSocket();
    if (++this.silentChecks < CHECKS_PER_TIMEOUT) return;
    // Timers run before sockets are read, so a reply may be there already.
    setImmediate(() => {
      this.checkSocket();
      if (this.silentChecks < CHECKS_PER_TIMEOUT) return;
      this.failAll(`Redis was silent for ${this.timeout} ms.`);
    });
  }

  /**
   * A large reply that is arriving is a sign of life, and so are the replies to a borrowed
   * client's other users, for as long as ours can be in line behind them.
   */
  private checkSocket(): void {
    const node = this.node();
    const line = node?.status === 'ready' ? node.commandQueue : undefined;
    const { bytesRead, lastInLine } = this;
    this.bytesRead = node?.stream?.bytesRead ?? 0;
    this.lastInLine = line?.peekBack();
    if (this.silentChecks < 0 || this.bytesRead === bytesRead) return;
    if (line?.toArray().some((command) => command === lastInLine)) this.silentChecks = -1;
  }

  private failBefore(end: number, reason: string): void {
    let error: Error | undefined;
    for (const [reject, place] of this.waiting) {
      if (place >= end) return;
      this.waiting.delete(reject);
      reject((error ??= new Error(reason)));
    }
  }

  private stopChecking(): void {
    clearInterval(this.timer);
    this.timer = this.lastInLine = undefined;
  }
}
