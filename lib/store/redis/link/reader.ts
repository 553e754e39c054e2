import type { Redis } from 'ioredis';
import { LRUCache } from 'lru-cache';
import { performance } from 'node:perf_hooks';
import type { Stored } from '../../store.interface.js';
import type { Keys } from '../keyspace.js';
import { type ContinuityCheck, REREAD_EVERY } from './continuity-check.js';
import type { Link } from './link.js';
import { CUT, reasonOf, SATURATED, UNCHECKED } from './reasons.js';
import { idleTime, LONGEST_WAIT_IN_FLOW, type Reply } from './request.js';

export type OnReply = (index: number, text: Stored) => void;

/** A reply from a server that is yet to be checked is not used, and the keys are read again. */
const TRIES = 3;
/** In characters. A value is read on the second connection from this size. */
const LARGE_VALUE = 64_000;
const LARGE_KEYS_REMEMBERED = 10_000;
/** Redis holds a copy of each reply until it is sent. This is 320 MB/s at 50 ms from Redis. */
const IN_FLIGHT = 16_000_000;
/** The size of a key that may have closed the connection. It is over every limit, so it goes alone. */
const UNKNOWN = Number.MAX_SAFE_INTEGER;

const ignore = (): void => {};

/**
 * The next read of a large value. Calls that come while its key is being read share it, as the read
 * on its way may be from before an eviction.
 */
interface LargeRead {
  /** By `idleTime`. */
  since: number;
  readonly callers: ((text: Stored) => void)[];
}

/** Reads keys in as few commands as the server allows, and each large value once at a time. */
export class Reader {
  /** Of the keys that are known to be large. */
  private readonly sizes = new LRUCache<string, number>({ max: LARGE_KEYS_REMEMBERED });
  private readonly queue = new Map<string, LargeRead>();
  /** The large keys that are being read, with their expected sizes. */
  private readonly reading = new Map<string, number>();
  private limit = IN_FLIGHT;

  constructor(
    private readonly link: Link,
    private readonly continuity: ContinuityCheck,
  ) {}

  /** Calls `onReply` once for each key, and never before it has returned. It must not throw. */
  read(keys: string[], onReply: OnReply, mayWait = true): void {
    const { link } = this;
    if (link.state === 'new') return this.readAfter(link.open(), keys, onReply);
    if (this.sizes.size > 0 && keys.some((key) => this.sizes.has(key))) {
      return this.readBySize(keys, onReply, mayWait);
    }
    // Dealt out evenly, or a key or two that are left over would cost a command and a tick.
    const commands = Math.max(1, Math.round(keys.length / link.connection.keysPerCommand));
    const step = Math.ceil(keys.length / commands);
    if (keys.length > 0 && commands === 1) return this.readPart(keys, onReply, mayWait);
    link.connection.inOneWrite(() => {
      for (let start = 0; start < keys.length; start += step) {
        const part = keys.slice(start, start + step);
        this.readPart(part, (index, text) => onReply(start + index, text), mayWait);
      }
    });
  }

  private readAfter(other: Promise<unknown>, keys: string[], onReply: OnReply): void {
    const readNow = (): void => this.read(keys, onReply, false);
    void other.then(readNow, readNow);
  }

  private readPart(keys: string[], onReply: OnReply, mayWait: boolean): void {
    // It would wait behind that lookup anyway, whose reply may show that these keys are large.
    const { isSlow, lastLookup } = this.link.shards.of(keys[0]!).watch;
    if (mayWait && isSlow && lastLookup) return this.readAfter(lastLookup, keys, onReply);
    this.mget(keys as Keys, onReply, (error) => {
      if (!reasonOf(error).endsWith(CUT))
        return keys.forEach((_, index) => onReply(index, undefined));
      // The reply may have been too large. One key at a time shows which values are.
      for (const key of keys) this.sizes.set(key, UNKNOWN);
      this.readBySize(keys, onReply, false);
    });
  }

  private mget(
    keys: Keys,
    onReply: OnReply,
    onError: (error: Error) => void,
    isLarge = false,
    tries = 1,
  ): void {
    const { link } = this;
    const { backlog, shards } = link;
    // Decided now: an eviction that is replayed while the read is on its way may run after it.
    const owed = backlog.size > 0 ? keys.map((key) => backlog.owes(key)) : undefined;
    const shard = shards.of(keys[0]);
    const isDue = !isLarge && performance.now() > shard.rereadAt;
    if (isDue) shard.rereadAt = performance.now() + REREAD_EVERY;
    // The second connection's replies are in no order with the first's, so each brings its own.
    const record = isDue || isLarge ? this.continuity.reread(shard, keys[0]) : undefined;
    // If the record cannot be in the same command, it goes ahead, so that its reply comes first.
    const isAlong = record && !link.connection.enforcesSlots;
    if (record && !isAlong) {
      this.mget([record.key], (_, text) => record.compare(text), ignore, isLarge);
    }
    const all = isAlong ? [...keys, record.key] : keys;
    const sentAt = shards.moment;
    let reply: Reply | undefined;
    const command = (via?: Redis): Reply => (reply = link.connection.mget(all, via));
    link[isLarge ? 'sendLarge' : 'send']<Stored[]>(keys[0], 'lookup', command).then(
      (texts) => {
        if (isAlong) record.compare(texts.at(-1));
        this.learnSizes(keys, texts);
        const { socket } = reply!.request!;
        if (shards.trusts(socket, sentAt)) {
          for (let at = 0; at < keys.length; at++) onReply(at, owed?.[at] ? undefined : texts[at]);
        } else if (tries < TRIES) {
          const readAgain = (): void => this.mget(keys, onReply, onError, isLarge, tries + 1);
          void this.continuity.checkSource(shards.of(keys[0]), socket).then(readAgain);
        } else {
          const error = new Error(UNCHECKED);
          link.observer.fault(error);
          onError(error);
        }
      },
      (error: Error) => {
        if (reply && !isLarge && reasonOf(error) === SATURATED) void this.learnLate(keys, reply);
        onError(error);
      },
    );
  }

  /** Takes note of the large values in a reply, and returns whether there were any. */
  private learnSizes(keys: readonly string[], texts: readonly Stored[]): boolean {
    let isFound = false;
    for (let at = 0; at < keys.length; at++) {
      const size = texts[at]?.length ?? 0;
      if (size >= LARGE_VALUE) this.sizes.set(keys[at]!, size);
      isFound ||= size >= LARGE_VALUE;
    }
    return isFound;
  }

  /** More copies of a large value may be in line behind it. Only a new connection is rid of them. */
  private async learnLate(keys: Keys, reply: Reply): Promise<void> {
    const texts = await reply.catch(() => undefined);
    if (Array.isArray(texts) && this.learnSizes(keys, texts)) this.link.connection.reroute();
  }

  private readBySize(keys: string[], onReply: OnReply, mayWait: boolean): void {
    const small: number[] = [];
    keys.forEach((key, index) => {
      if (this.sizes.has(key)) this.enqueue(key, (text) => onReply(index, text));
      else small.push(index);
    });
    const smallKeys = small.map((index) => keys[index]!);
    this.read(smallKeys, (place, text) => onReply(small[place]!, text), mayWait);
    this.sendLarge();
  }

  private enqueue(key: string, deliver: (text: Stored) => void): void {
    const isQueued = this.queue.get(key)?.callers.push(deliver);
    if (!isQueued) this.queue.set(key, { since: idleTime(), callers: [deliver] });
  }

  private sendLarge(): void {
    let inFlight = 0;
    for (const size of this.reading.values()) inFlight += size;
    const late = idleTime() - this.link.timeout * LONGEST_WAIT_IN_FLOW;
    for (const [key, read] of this.queue) {
      if (this.reading.has(key)) continue;
      const size = this.sizes.get(key) ?? LARGE_VALUE;
      if (read.since < late) {
        this.link.observer.fault(new Error(SATURATED));
        queueMicrotask(() => read.callers.forEach((deliver) => deliver(undefined)));
      } else if (inFlight === 0 || inFlight + size <= this.limit) {
        inFlight += size;
        this.readLarge(key, size, inFlight, read);
      } else return;
      this.queue.delete(key);
    }
  }

  private readLarge(key: string, size: number, inFlight: number, { callers }: LargeRead): void {
    const end = (text: Stored, answered = callers): void => {
      // A large value that is missing now will soon be loaded again.
      const isSmall = text ? text.length < LARGE_VALUE : text === null && size === UNKNOWN;
      if (isSmall) this.sizes.delete(key);
      for (const deliver of answered) deliver(text);
      this.reading.delete(key);
      // Until now its next read has waited for this one, and not for the link.
      const next = this.queue.get(key);
      if (next) next.since = idleTime();
      this.sendLarge();
    };
    const onError = (error: Error): void => {
      if (!reasonOf(error).endsWith(CUT) || size === UNKNOWN) return end(undefined);
      // Together the replies were over the server's `client-output-buffer-limit`.
      if (inFlight > this.limit / 2) this.limit /= 2;
      this.sizes.set(key, UNKNOWN);
      for (const deliver of callers) this.enqueue(key, deliver);
      end(undefined, []);
    };
    this.reading.set(key, size);
    this.mget([key], (_, text) => end(text), onError, true);
  }
}
