import { LRUCache } from 'lru-cache';
import { performance } from 'node:perf_hooks';
import { Pause } from './pause.js';
import { isCut, reasonOf } from './reasons.js';
import { kilobytes } from './request.js';
import { LONGEST_WAIT } from './shard.js';

/** `null` for a missing key, and `undefined` if Redis could not say. */
export type Text = string | null | undefined;

/** In characters. A value is read on its own from this size. */
const LARGE_VALUE = 64_000;

const KEYS_REMEMBERED = 2_000;
const IN_FLIGHT = 1_000_000;
/** The size of a key that may be large. It is over every limit, so the key is read alone. */
const UNKNOWN = Number.MAX_SAFE_INTEGER;
/** A read that takes this long, while calls queue for the next, is worth a report. */
const SLOW_READ = 50;
const REPORT_EVERY = 60_000;

interface Value {
  size: number;
  readonly pause: Pause;
}

interface Waiter {
  readonly since: number;
  readonly deliver: (text: Text) => void;
}

interface Source {
  /** `redisTimeout`. */
  readonly timeout: number;
  /** It also gives the reply to `learn`. */
  get(key: string): Promise<Text>;
  report(error: Error): void;
}

/**
 * Reads the keys that are known to be large, so that they cannot fill the link or the server's
 * output buffer: few bytes at a time, and each key once at a time. Calls that come while a key is
 * being read share its next read, as the one on its way may be from before an eviction.
 */
export class LargeReads {
  private readonly values = new LRUCache<string, Value>({ max: KEYS_REMEMBERED });
  private readonly queue = new Map<string, Waiter[]>();
  /** The keys that are being read, with their expected sizes. */
  private readonly reading = new Map<string, number>();
  private limit = IN_FLIGHT;
  private lastArrival = 0;
  private reportedAt = -Infinity;

  constructor(private readonly source: Source) {}

  get isEmpty(): boolean {
    return this.values.size === 0;
  }

  has(key: string): boolean {
    return this.values.has(key);
  }

  /** The key was in a reply that never came, and may be why. */
  suspect(key: string): void {
    this.remember(key, UNKNOWN);
  }

  /**
   * Takes note of the large values in a reply, and returns whether there were any. `sentAt` is
   * the `idleTime()` of its command.
   */
  learn(keys: readonly string[], texts: readonly Text[], sentAt: number): boolean {
    if (!texts.some(isLarge)) return false;
    // Replies come in order, so the time until the last large one is not this one's.
    const duration = idleTime() - Math.max(sentAt, this.lastArrival);
    this.lastArrival = idleTime();
    const total = texts.reduce((sum, text) => sum + (text?.length ?? 0), 0);
    texts.forEach((text, index) => {
      if (isLarge(text)) this.judge(keys[index]!, text.length, (duration * text.length) / total);
    });
    return true;
  }

  read(key: string, deliver: (text: Text) => void): void {
    this.enqueue(key, [{ since: performance.now(), deliver }]);
    this.sendNext();
  }

  private enqueue(key: string, waiters: Waiter[]): void {
    const queued = this.queue.get(key);
    if (queued) for (const waiter of waiters) queued.push(waiter);
    else this.queue.set(key, waiters);
  }

  private sendNext(): void {
    let inFlight = 0;
    for (const size of this.reading.values()) inFlight += size;
    for (const [key, waiters] of this.queue) {
      if (this.reading.has(key)) continue;
      const value = this.values.get(key) ?? { size: 0, pause: new Pause() };
      if (value.pause.isOn || this.hasWaitedTooLong(waiters)) {
        queueMicrotask(() => answer(waiters, undefined));
      } else if (inFlight === 0 || inFlight + value.size <= this.limit) {
        inFlight += value.size;
        void this.send(key, value, waiters);
      } else return;
      this.queue.delete(key);
    }
  }

  private hasWaitedTooLong(waiters: Waiter[]): boolean {
    const longest = this.source.timeout * LONGEST_WAIT;
    if (performance.now() - waiters[0]!.since < longest) return false;
    this.reportSeldom(
      `Large values are asked for faster than they arrive, for over ${longest} ms.`,
    );
    return true;
  }

  private async send(key: string, value: Value, waiters: Waiter[]): Promise<void> {
    this.reading.set(key, value.size);
    try {
      const text = await this.source.get(key);
      // A large value that is missing now will soon be loaded again.
      const isSmall = text ? !isLarge(text) : text === null && value.size === UNKNOWN;
      if (isSmall) this.values.delete(key);
      answer(waiters, text);
    } catch (error) {
      if (isCut(reasonOf(error))) this.onCut(key, value, waiters);
      else answer(waiters, undefined);
    }
    this.reading.delete(key);
    this.sendNext();
  }

  private remember(key: string, size: number): Value {
    const value = this.values.get(key) ?? { size, pause: new Pause() };
    value.size = size;
    this.values.set(key, value);
    return value;
  }

  private judge(key: string, size: number, duration: number): void {
    const value = this.remember(key, size);
    if (value.pause.isOn) return;
    const slow = `A value of ${kilobytes(size)} took ${Math.round(duration)} ms to arrive`;
    if (duration > (this.source.timeout * LONGEST_WAIT) / 2) {
      const seconds = value.pause.begin(duration);
      this.report(`${slow}, and held up all other commands. It is not read for ${seconds} s.`, key);
    } else if (duration > SLOW_READ && this.queue.has(key)) {
      this.reportSeldom(`${slow}, and is asked for more often than that.`, key);
    }
  }

  private onCut(key: string, value: Value, waiters: Waiter[]): void {
    if (value.size === UNKNOWN) {
      const cause = 'Redis closes the connection when one value is read';
      const effect = `It is not read for ${value.pause.begin()} s.`;
      this.report(`${cause}: it may be over \`client-output-buffer-limit\`. ${effect}`, key);
      return answer(waiters, undefined);
    }
    // Together they were too much. Alone, each may get through.
    this.limit = Math.max(this.limit / 2, LARGE_VALUE);
    this.suspect(key);
    this.enqueue(key, waiters);
  }

  private reportSeldom(problem: string, key?: string): void {
    if (performance.now() - this.reportedAt < REPORT_EVERY) return;
    this.reportedAt = performance.now();
    this.report(`${problem} With \`memoryTtl\`, a value is read less often.`, key);
  }

  /** The key is not in the message, which is logged: it may hold personal data. */
  private report(message: string, key?: string): void {
    this.source.report(Object.assign(new Error(message), { key }));
  }
}

/** A clock that runs only while the process has nothing to do: such time is surely the link's. */
export function idleTime(): number {
  return performance.nodeTiming.idleTime;
}

function isLarge(text: Text): text is string {
  return typeof text === 'string' && text.length >= LARGE_VALUE;
}

function answer(waiters: Waiter[], text: Text): void {
  for (const { deliver } of waiters) deliver(text);
}
