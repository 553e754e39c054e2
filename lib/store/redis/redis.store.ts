import { Subject } from 'rxjs';
import { CacheConfigError, type CacheUnavailableError } from '../../errors.js';
import { jittered } from '../../runtime/random.js';
import { Store } from '../store.interface.js';
import type {
  LockRef,
  LockReply,
  Notice,
  SlotDemand,
  SlotGrant,
  Stored,
  StoreObserver,
  TagRequest,
  Write,
} from '../store.interface.js';
import { Backlog } from './backlog.js';
import { Connection, type Keys } from './connection.js';
import { writeInTime } from './deadline.js';
import { KeyListing } from './key-listing.js';
import { Keyspace } from './keyspace.js';
import { type OnReply, Reader } from './reader.js';
import { RedisLoads } from './redis-loads.js';
import { RedisLocks } from './redis-locks.js';
import type { RedisSource } from './redis-source.js';
import { EVICT, EXPIRE, SET } from './scripts/entries.js';
import { SLOTS } from './scripts/locks.js';
import { randomPrefix } from './scripts/script.js';
import { KEEP_TAGS } from './scripts/tags.js';
import { evictionPending, isFailure, type Member, SetSender } from './set-sender.js';
import { ShardSweep } from './shard-sweep.js';
import { Subscriber } from './subscriber.js';
import { sweep } from './sweep.js';
import { TagLog } from './tag-log.js';
import { Transport } from './transport.js';

interface RedisStoreOptions {
  readonly namespace: string;
  readonly redisTimeout: number;
  readonly subscribe: boolean;
}

type Eviction = 'evicted' | 'tag-evicted';

/** The store on Redis: it maps each operation to its keys and its script. */
export class RedisStore extends Store {
  readonly notices$ = new Subject<Notice>();
  readonly loads: RedisLoads;
  readonly listing: KeyListing;
  private readonly backlog: Backlog;
  private readonly connection: Connection;
  private readonly keys: Keyspace;
  private readonly transport: Transport;
  private readonly reader: Reader;
  private readonly sender: SetSender;
  private readonly locks: RedisLocks;
  private readonly tagLog: TagLog;
  private readonly subscriber: Subscriber;
  private opening: Promise<void> | undefined;

  constructor(
    source: RedisSource,
    private readonly options: RedisStoreOptions,
    observer: StoreObserver,
  ) {
    super();
    this.connection = new Connection(source);
    this.keys = new Keyspace(this.connection.keyPrefix, options.namespace);
    this.backlog = new Backlog(this.connection, {
      clear: () => this.sendClear(),
      sweep: (shard, droppedAt) => shardSweep.run(shard, droppedAt),
    });
    this.transport = new Transport(this.connection, this.backlog, observer, {
      timeout: options.redisTimeout,
      probeKey: this.keys.key('fleet', 'probe'),
    });
    const shardSweep = new ShardSweep(this.connection, this.transport, this.keys);
    this.reader = new Reader(this.connection, this.transport, this.backlog);
    this.sender = new SetSender(this.connection, this.transport, this.backlog);
    this.loads = new RedisLoads(this.keys, this.sender, this.transport, () => this.pollDelay());
    this.listing = new KeyListing(this.keys, this.connection, this.transport);
    this.locks = new RedisLocks(this.keys, this.sender, this.transport);
    this.tagLog = new TagLog(this.keys.key('fleet', 'evicted-tags'), this.transport);
    this.subscriber = new Subscriber(this.connection, this.keys.channel, {
      deliver: (notice) => this.notices$.next(notice),
      fault: (error) => observer.fault(error),
      isDegraded: () => this.transport.isDegraded,
    });
  }

  get isListening(): boolean {
    return this.subscriber.isListening;
  }

  get isDegraded(): boolean {
    return this.transport.isDegraded;
  }

  open(): Promise<void> {
    return (this.opening ??= this.transport.open().then(async () => {
      if (this.options.subscribe) await this.subscriber.start();
    }));
  }

  close(): Promise<void> {
    this.subscriber.close();
    return this.transport.close();
  }

  now(): number {
    return this.transport.clock.now();
  }

  pollDelay(): number {
    return jittered(this.isListening ? 1_000 : 80);
  }

  read(ids: readonly string[], tags: readonly string[], onReply: OnReply): void {
    if (!this.opening) this.open().catch(() => {});
    const keys = ids.map((id) => this.keys.key('entry', id));
    for (const tag of tags) keys.push(this.keys.key('tag', tag));
    this.reader.read(keys, onReply);
  }

  async keepTags(requests: readonly TagRequest[]): Promise<Stored[]> {
    const members = requests.map(({ tag, create, keepFor }): Member => ({
      keys: [this.keys.key('tag', tag)],
      args: [create ? randomPrefix() : '', keepFor],
    }));
    const replies = await this.sender.send({ script: KEEP_TAGS, access: 'write' }, members);
    return replies.map((reply) => {
      if (isFailure(reply)) return undefined;
      return typeof reply === 'string' && reply !== '0' ? reply : null;
    });
  }

  tagLogEnd(keepFor: number): Promise<string> {
    return this.tagLog.end(keepFor);
  }

  evictedSince(end: string, tags: readonly string[]): Promise<string[]> {
    return this.tagLog.evictedSince(end, tags);
  }

  async logTags(tags: readonly string[]): Promise<void> {
    try {
      await this.tagLog.add(tags);
    } catch (error) {
      // A load that missed the note may store an old value, so the tag is evicted again after it.
      for (const tag of tags) {
        const again = (): Promise<void> => this.replayEviction('tag-evicted', tag);
        this.sender.retryLater(
          this.tagLog.key,
          `log ${tag}`,
          again,
          error as CacheUnavailableError,
        );
      }
      throw error;
    }
  }

  async set(id: string, { text, keepFor }: Write): Promise<void> {
    const keys = this.keys.entryAndLock(id);
    const send = (deadline: number): Promise<unknown> =>
      this.transport.run(SET, keys, [this.keys.channel, id, deadline, keepFor, text], 'write');
    const write = async (): Promise<unknown> => {
      if (this.backlog.hasPendingEviction(keys[0])) throw evictionPending();
      // What is not sent cannot land late, so it rejects at once.
      if (!this.transport.accepts(keys[0], 'write')) return send(0);
      return writeInTime(this.transport.clock, this.options.redisTimeout, send);
    };
    this.afterInvalidation('evicted', [id], [await write().catch((error: unknown) => error)]);
  }

  async evict(ids: readonly string[]): Promise<void> {
    this.afterInvalidation('evicted', ids, await this.sendEvictions('evicted', ids));
  }

  async expire(ids: readonly string[]): Promise<void> {
    const shared = [this.keys.channel];
    const replies = await this.sender.send(
      { script: EXPIRE, access: 'write', shared, isEviction: true },
      ids.map((id) => ({ keys: this.keys.entryAndLock(id), args: [id, randomPrefix()] })),
    );
    this.afterInvalidation('evicted', ids, replies);
  }

  async evictTags(tags: readonly string[]): Promise<void> {
    this.afterInvalidation('tag-evicted', tags, await this.sendEvictions('tag-evicted', tags));
  }

  async clear(): Promise<void> {
    try {
      await this.sendClear();
    } catch (error) {
      // It could never succeed, and this process would go without Redis for good.
      if (error instanceof CacheConfigError) throw error;
      this.backlog.addClear();
      this.transport.startRecovery(error as CacheUnavailableError);
      throw error;
    } finally {
      this.notices$.next({ type: 'cleared', name: '' });
    }
  }

  async lock(ref: LockRef, token: string, lease: number, waiter = ''): Promise<LockReply> {
    const timeLeft = await this.locks.lock(ref, token, lease, waiter);
    if (timeLeft === 0) return { status: 'won' };
    return { status: 'busy', retryIn: Math.min(timeLeft, this.pollDelay()) };
  }

  extend(ref: LockRef, token: string, lease: number): Promise<boolean> {
    return this.locks.extend(ref, token, lease);
  }

  unlock(ref: LockRef, token: string): Promise<boolean> {
    return this.locks.unlock(ref, token);
  }

  async syncSlots({ process, limit, lease, using, urgent, lazy }: SlotDemand): Promise<SlotGrant> {
    const args = [this.keys.channel, process, limit, lease, using, urgent, lazy];
    const keys: Keys = [this.keys.key('fleet', 'slots')];
    const [granted, processes] = await this.transport.run<unknown[]>(SLOTS, keys, args, 'write');
    return { granted: Number(granted), processes: Number(processes) };
  }

  private sendEvictions(type: Eviction, names: readonly string[]): Promise<unknown[]> {
    return this.sender.send(
      { script: EVICT, access: 'read', shared: [this.keys.channel, type], isEviction: true },
      names.map((name) => ({ keys: this.keysOf(type, name), args: [name] })),
    );
  }

  /** Whatever kind of invalidation fails, an eviction of its keys is queued in its place. */
  private afterInvalidation(type: Eviction, names: readonly string[], replies: unknown[]): void {
    names.forEach((name, index) => {
      if (!isFailure(replies[index])) return;
      this.backlog.addEviction(this.keysOf(type, name)[0], () => this.replayEviction(type, name));
    });
    const failure = replies.find(isFailure);
    if (failure) this.transport.startRecovery(failure);
    for (const name of names) this.notices$.next({ type, name });
    if (failure) throw failure;
  }

  private async replayEviction(type: Eviction, name: string): Promise<void> {
    // If the log is still away, `logTags` has queued this tag for when it is back.
    const isLogged = type === 'tag-evicted' && this.transport.accepts(this.tagLog.key, 'read');
    if (isLogged) await this.tagLog.add([name]);
    const [reply] = await this.sendEvictions(type, [name]);
    if (isFailure(reply)) throw reply;
  }

  private keysOf(type: Eviction, name: string): Keys {
    return type === 'evicted' ? this.keys.entryAndLock(name) : [this.keys.key('tag', name)];
  }

  /** Locks go first. A load then either commits before the pass over entries, or not at all. */
  private async sendClear(): Promise<void> {
    await this.open();
    const patterns = [this.keys.pattern('load'), this.keys.pattern('entry')];
    await sweep(patterns, this.connection, this.transport);
    const scratch = this.keys.key('fleet', 'probe');
    await this.transport.run(EVICT, [scratch], [this.keys.channel, 'cleared', ''], 'read');
  }
}
