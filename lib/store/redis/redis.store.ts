import { performance } from 'node:perf_hooks';
import { setTimeout as sleep } from 'node:timers/promises';
import { Subject } from 'rxjs';
import { CacheConfigError, CacheUnavailableError } from '../../errors.js';
import type { Runtime } from '../../runtime/runtime.js';
import { nameOfKey } from '../../runtime/store-name.js';
import { Store } from '../store.interface.js';
import type { EntryAction, IntentNews, LockReply, Notice, Write } from '../store.interface.js';
import type { RecordChange, SlotDemand, SlotGrant, StoreObserver } from '../store.interface.js';
import type { Keys } from './keyspace.js';
import { Ledgers } from './ledgers.js';
import { EVERY_KEY } from './link/backlog.js';
import { ContinuityCheck } from './link/continuity-check.js';
import { allOf, asOutcome, evictionPending, Link, type Outcome } from './link/link.js';
import { type OnReply, Reader } from './link/reader.js';
import { isDenied, isFromServer, reasonOf } from './link/reasons.js';
import { Subscriber } from './link/subscriber.js';
import { RedisLoads } from './redis-loads.js';
import type { RedisSource } from './redis-source.js';
import { EXTEND, INTENTS, LOCK, RECORD, SLOTS, UNLOCK } from './scripts/fleet.js';
import { SET } from './scripts/ledger.js';
import { Sweeper } from './sweeper.js';

const SET_ATTEMPTS = 3;
const CLEARED: Notice = { type: 'cleared', name: '' };

export interface StoreOptions {
  readonly namespace: string;
  readonly redisTimeout: number;
  /** How long the ledger must keep its notes, at least. */
  readonly notesFor?: number;
  /** A store that does not subscribe runs no loads, and checks a server only when it must. */
  readonly subscribe?: boolean;
}

/** The store on Redis: it maps each operation to its keys and its script. */
export class RedisStore extends Store {
  readonly notices$ = new Subject<Notice>();
  readonly loads: RedisLoads;
  readonly listing: Sweeper;
  private readonly link: Link;
  private readonly ledgers: Ledgers;
  private readonly continuity: ContinuityCheck;
  private readonly reader: Reader;
  private readonly subscriber: Subscriber;
  private opening: Promise<void> | undefined;

  constructor(
    source: RedisSource,
    private readonly options: StoreOptions,
    observer: StoreObserver,
    runtime: Runtime,
  ) {
    super(runtime);
    const link = (this.link = new Link(source, options.namespace, options.redisTimeout, observer));
    this.ledgers = new Ledgers(link, options.notesFor ?? 0);
    this.loads = new RedisLoads(link, this.ledgers, this);
    const sweeper = (this.listing = new Sweeper(link, this.ledgers));
    this.continuity = new ContinuityCheck(link, {
      sweep: (shard, since) => sweeper.sweep(shard, since),
      cleared: () => this.notices$.next(CLEARED),
      replaced: (shard) => this.subscriber.follow(shard),
    });
    this.reader = new Reader(link, this.continuity);
    this.subscriber = new Subscriber(link, (notice) => {
      if (!this.continuity.hear(notice)) this.notices$.next(notice);
    });
    link.backlog.sweep = async (address, droppedAt) => {
      const isDone = await sweeper.sweep(link.shards.at(address), droppedAt);
      if (isDone) await this.continuity.count(link.shards.at(address));
      return isDone;
    };
  }

  get isListening(): boolean {
    return this.subscriber.isListening;
  }

  get isDegraded(): boolean {
    return this.link.recovery.isDegraded;
  }

  open(): Promise<void> {
    return (this.opening ??= this.link.open().then(async () => {
      if (!this.options.subscribe) return;
      await this.listen();
      await this.continuity.start();
      // Without notices, nothing else would tell of intents.
      if (!this.isListening) this.notices$.next({ type: 'intent', name: '' });
      await this.ledgers.open();
    }));
  }

  /** Only starts the notices, for a store that does not `subscribe`. Resolves after the first try. */
  listen(): Promise<void> {
    return this.link.open().then(() => this.subscriber.start());
  }

  async close(): Promise<void> {
    this.subscriber.close();
    await this.link.close();
    this.ledgers.close();
  }

  now(): number {
    return performance.now() + this.link.connection.clockOffset;
  }

  read(names: readonly string[], ids: readonly string[], onReply: OnReply): void {
    if (!this.opening) this.open().catch(() => {});
    const keys: string[] = [];
    for (const name of names) keys.push(this.link.keys.stampOf(name));
    for (const id of ids) keys.push(this.link.keys.key('entry', id));
    this.reader.read(keys, onReply);
  }

  async evict(names: readonly string[], entries: EntryAction = 'evict'): Promise<void> {
    this.conclude(names, await this.ledgers.evict(names, entries, this.count));
  }

  async evictOnce(names: readonly string[]): Promise<string[]> {
    const replies = await this.ledgers.evict(names, 'evict', this.count);
    for (const name of names) this.notices$.next({ type: 'evicted', name });
    return names.filter((_, index) => replies[index] instanceof Error);
  }

  async set(id: string, write: Write): Promise<void> {
    this.conclude([nameOfKey(id)], [await this.writeInTime(id, write).catch(asOutcome)]);
  }

  async clear(): Promise<void> {
    try {
      await this.sendClear();
    } catch (error) {
      // It could never succeed, and this process would go without Redis for good.
      if (error instanceof CacheConfigError) throw error;
      this.link.backlog.add(EVERY_KEY, () => this.sendClear());
      this.link.recovery.start(asOutcome(error));
      throw error;
    } finally {
      this.notices$.next(CLEARED);
    }
  }

  async lock(name: string, token: string, lease: number, waiter = ''): Promise<LockReply> {
    const keys = this.keysOf(name);
    const isSent = this.link.accepts(keys[0], 'write');
    const reply = this.link.run(LOCK, keys, [token, lease, waiter], 'write');
    // An attempt that timed out may still take the lock, with no one to use it.
    if (isSent) reply.catch(() => this.unlockLater(name, token));
    const timeLeft = Number(await reply);
    if (timeLeft === 0) return { status: 'won' };
    return { status: 'busy', retryIn: Math.min(timeLeft, this.pollDelay()) };
  }

  async extend(name: string, token: string, lease: number): Promise<boolean> {
    return Number(await this.link.run(EXTEND, this.keysOf(name), [token, lease], 'read')) === 1;
  }

  async unlock(name: string, token: string): Promise<boolean> {
    const reply = this.sendUnlock(name, token);
    reply.catch(() => this.unlockLater(name, token));
    return Number(await reply) === 1;
  }

  record(name: string, change?: RecordChange, beside?: string): Promise<string> {
    const args = change ? [change.from, change.to, change.keepFor] : [];
    return this.link.run(RECORD, [this.link.keys.record(name, beside)], args, 'read');
  }

  announce(topic: string, text: string): Promise<boolean> {
    return this.subscriber.publish(`message ${encodeURIComponent(topic)} ${text}`);
  }

  async syncSlots({ process, limit, lease, using, urgent, lazy }: SlotDemand): Promise<SlotGrant> {
    const { link } = this;
    const args = [link.keys.channel, process, limit, lease, using, urgent, lazy];
    const reply = await link.run<unknown[]>(SLOTS, [link.keys.record('slots')], args, 'write');
    return { granted: Number(reply[0]), processes: Number(reply[1]) };
  }

  override async syncIntents(hold: string[], drop: string[], lease: number): Promise<IntentNews> {
    const { link } = this;
    const args = [link.keys.channel, lease, hold.length, ...hold, ...drop];
    const keys: Keys = [link.keys.record('intents')];
    const access = drop.length > 0 ? 'read' : 'write';
    const [count, lapsed] = await link.run<[number, string[]]>(INTENTS, keys, args, access);
    return { lapsed, isEmpty: Number(count) === 0 };
  }

  private readonly count = (key: string): Promise<void> =>
    this.continuity.count(this.link.shards.of(key), key);

  /**
   * Makes a write that never lands after it has rejected, where it could undo a later eviction.
   * One that came after its deadline was only slow, and is sent again with time for the queue.
   */
  private async writeInTime(id: string, { text, keepFor }: Write): Promise<void> {
    const { link } = this;
    const name = nameOfKey(id);
    const keys = link.keys.ofName(name);
    if (link.backlog.owes(keys[0])) throw evictionPending();
    // What is not sent cannot land late, so it rejects at once.
    const isSent = link.accepts(keys[0], 'write');
    let [time, delay] = [this.now(), 0];
    for (let attempt = 1; attempt <= SET_ATTEMPTS; attempt++) {
      const [allowance, sentAt] = [link.timeout + 2 * delay, performance.now()];
      const deadline = Math.ceil(time + allowance);
      const args = [link.keys.channel, this.ledgers.willNote(), name, id, deadline, keepFor, text];
      try {
        time = Number(await link.run(SET, keys, args, 'write', { follow: this.count }));
      } catch (error) {
        // The client may give up early on a command that is still on its way.
        const timeLeft = sentAt + allowance - performance.now();
        if (isSent && timeLeft > 0 && !isFromServer(reasonOf(error))) await sleep(timeLeft);
        throw error;
      }
      if (time === 0) return;
      delay = performance.now() - sentAt;
    }
    throw new CacheUnavailableError('The write kept arriving later than `redisTimeout`.');
  }

  /** Whatever kind of eviction has failed, a plain one is queued. This process hears of it either way. */
  private conclude(names: readonly string[], replies: Outcome<unknown>[]): void {
    const { backlog, keys, recovery } = this.link;
    for (const name of names.filter((_, index) => replies[index] instanceof Error)) {
      const replay = (): Promise<unknown> =>
        this.ledgers.evict([name], 'evict', this.count).then(allOf);
      backlog.add(keys.ofName(name)[0], replay);
    }
    const failure = replies.find((reply) => reply instanceof Error);
    if (failure) recovery.start(asOutcome(failure));
    for (const name of names) this.notices$.next({ type: 'evicted', name });
    if (failure) throw failure;
  }

  private async sendClear(): Promise<void> {
    await this.listing.empty().catch((error) => {
      const reason = reasonOf(error);
      if (!isDenied(reason) || !/scan|unlink/i.test(reason)) throw error;
      throw new CacheConfigError(
        `clear: Redis must allow SCAN and UNLINK for it. It said: ${reason}`,
      );
    });
    await Promise.all(this.link.shards.primaries.map((shard) => this.continuity.count(shard)));
    await this.subscriber.publish('cleared ');
  }

  private sendUnlock(name: string, token: string): Promise<unknown> {
    return this.link.run(UNLOCK, this.keysOf(name), [this.link.keys.channel, name, token], 'read');
  }

  private unlockLater(name: string, token: string): void {
    this.link.recovery.releaseLater(() => this.sendUnlock(name, token));
  }

  private keysOf(name: string): Keys {
    const lock = this.link.keys.key('lock', name);
    return [lock, `${lock}-queue`];
  }
}
