import { LRUCache } from 'lru-cache';
import { isCut, reasonOf, SATURATED } from './reasons.js';
import { idleTime, LONGEST_WAIT_IN_FLOW } from './watch.js';

/** `null` for a missing key, and `undefined` if Redis could not say. */
export type Text = string | null | undefined;

/** In characters. A value is read on the second connection from this size. */
const LARGE_VALUE = 64_000;
const KEYS_REMEMBERED = 10_000;
/** Redis holds a copy of each reply until it is sent. This is 320 MB/s at 50 ms from Redis. */
const IN_FLIGHT = 16_000_000;
/** The size of a key that may have closed the connection. It is over every limit, so it goes alone. */
const UNKNOWN = Number.MAX_SAFE_INTEGER;

interface Read {
  /** By `idleTime`. */
  since: number;
  readonly callers: ((text: Text) => void)[];
}

interface Source {
  /** `redisTimeout`. */
  readonly timeout: number;
  /** It also gives the reply to `learn`. */
  get(key: string): Promise<Text>;
  report(error: Error): void;
}

/**
 * Knows which keys are large, and reads each of them once at a time. Calls that come while a key
 * is being read share its next read, as the one on its way may be from before an eviction.
 */
export class LargeValues {
  private readonly sizes = new LRUCache<string, number>({ max: KEYS_REMEMBERED });
  private readonly queue = new Map<string, Read>();
  /** The keys that are being read, with their expected sizes. */
  private readonly reading = new Map<string, number>();
  private limit = IN_FLIGHT;

  constructor(private readonly source: Source) {}

  get isEmpty(): boolean {
    return this.sizes.size === 0;
  }

  has(key: string): boolean {
    return this.sizes.has(key);
  }

  /** The key was in a reply that never came, and may be why. */
  suspect(key: string): void {
    this.sizes.set(key, UNKNOWN);
  }

  /** Takes note of the large values in a reply, and returns whether there were any. */
  learn(keys: readonly string[], texts: readonly Text[]): boolean {
    if (!texts.some(isLarge)) return false;
    texts.forEach((text, index) => isLarge(text) && this.sizes.set(keys[index]!, text.length));
    return true;
  }

  read(key: string, deliver: (text: Text) => void): void {
    if (this.enqueue(key, deliver)) this.sendNext();
  }

  /** Returns whether the key is new in the queue. */
  private enqueue(key: string, deliver: (text: Text) => void): boolean {
    const queued = this.queue.get(key)?.callers.push(deliver);
    if (!queued) this.queue.set(key, { since: idleTime(), callers: [deliver] });
    return !queued;
  }

  private sendNext(): void {
    let inFlight = 0;
    for (const size of this.reading.values()) inFlight += size;
    const late = idleTime() - this.source.timeout * LONGEST_WAIT_IN_FLOW;
    for (const [key, read] of this.queue) {
      if (this.reading.has(key)) continue;
      const size = this.sizes.get(key) ?? LARGE_VALUE;
      if (read.since < late) {
        this.source.report(new Error(SATURATED));
        queueMicrotask(() => answer(read, undefined));
      } else if (inFlight === 0 || inFlight + size <= this.limit) {
        inFlight += size;
        void this.send(key, size, inFlight, read);
      } else return;
      this.queue.delete(key);
    }
  }

  private async send(key: string, size: number, inFlight: number, read: Read): Promise<void> {
    this.reading.set(key, size);
    try {
      const text = await this.source.get(key);
      // A large value that is missing now will soon be loaded again.
      const isSmall = text ? !isLarge(text) : text === null && size === UNKNOWN;
      if (isSmall) this.sizes.delete(key);
      answer(read, text);
    } catch (error) {
      if (isCut(reasonOf(error)) && size !== UNKNOWN) this.retryAlone(key, inFlight, read);
      else answer(read, undefined);
    }
    this.reading.delete(key);
    // Until now its next read has waited for this one, and not for the link.
    const next = this.queue.get(key);
    if (next) next.since = idleTime();
    this.sendNext();
  }

  /** Together the replies were over the server's `client-output-buffer-limit`. */
  private retryAlone(key: string, inFlight: number, { callers }: Read): void {
    if (inFlight > this.limit / 2) this.limit /= 2;
    this.suspect(key);
    for (const deliver of callers) this.enqueue(key, deliver);
  }
}

function isLarge(text: Text): text is string {
  return typeof text === 'string' && text.length >= LARGE_VALUE;
}

function answer({ callers }: Read, text: Text): void {
  for (const deliver of callers) deliver(text);
}
