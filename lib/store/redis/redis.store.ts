import { Subject } from 'rxjs';
import { CacheConfigError, type CacheUnavailableError } from '../../errors.js';
import { jittered } from '../../runtime/random.js';
import { Store } from '../store.interface.js';
import type {
  LockRef,
  LockReply,
  Notice,
  RecordChange,
  SlotDemand,
  SlotGrant,
  Stored,
  StoreObserver,
  TagRequest,
  Write,
} from '../store.interface.js';
import type { Keys } from './link/connection.js';
import { writeInTime } from './link/deadline.js';
import { KeyListing } from './key-listing.js';
import type { OnReply } from './link/reader.js';
import { Link, type LinkOptions } from './link/link.js';
import { RedisLoads } from './redis-loads.js';
import { RedisLocks } from './redis-locks.js';
import type { RedisSource } from './redis-source.js';
import { EVICT, EXPIRE, RECORD, SET } from './scripts/entries.js';
import { SLOTS } from './scripts/locks.js';
import { randomPrefix } from './scripts/script.js';
import { KEEP_TAGS } from './scripts/tags.js';
import { evictionPending, isFailure, type Member } from './link/set-sender.js';
import { sweep } from './link/sweep.js';
import { TagLog } from './tag-log.js';

type Eviction = 'evicted' | 'tag-evicted';

/** The store on Redis: it maps each operation to its keys and its script. */
export class RedisStore extends Store {
  readonly notices$ = new Subject<Notice>();
  readonly loads: RedisLoads;
  readonly listing: KeyListing;
  private readonly link: Link;
  private readonly locks: RedisLocks;
  private readonly tagLog: TagLog;
  private opening: Promise<void> | undefined;

  constructor(
    source: RedisSource,
    private readonly options: LinkOptions,
    observer: StoreObserver,
  ) {
    super();
    this.link = new Link(source, options, observer, {
      deliver: (notice) => this.notices$.next(notice),
      clear: () => this.sendClear(),
    });
    this.loads = new RedisLoads(this.link.keys, this.link.sender, this.link.transport, () =>
      this.pollDelay(),
    );
    this.listing = new KeyListing(this.link.keys, this.link.connection, this.link.transport);
    this.locks = new RedisLocks(this.link.keys, this.link.sender, this.link.transport);
    this.tagLog = new TagLog(this.link.keys.key('fleet', 'evicted-tags'), this.link.transport);
  }

  get isListening(): boolean {
    return this.link.isListening;
  }

  get isDegraded(): boolean {
    return this.link.transport.isDegraded;
  }

  open(): Promise<void> {
    return (this.opening ??= this.link.open());
  }

  close(): Promise<void> {
    return this.link.close();
  }

  now(): number {
    return this.link.transport.clock.now();
  }

  pollDelay(): number {
    return jittered(this.isListening ? 1_000 : 80);
  }

  read(ids: readonly string[], tags: readonly string[], onReply: OnReply): void {
    if (!this.opening) this.open().catch(() => {});
    const keys = ids.map((id) => this.link.keys.key('entry', id));
    for (const tag of tags) keys.push(this.link.keys.key('tag', tag));
    this.link.reader.read(keys, onReply);
  }

  async keepTags(requests: readonly TagRequest[]): Promise<Stored[]> {
    const members = requests.map(({ tag, create, keepFor }): Member => ({
      keys: [this.link.keys.key('tag', tag)],
      args: [create ? randomPrefix() : '', keepFor],
    }));
    const replies = await this.link.sender.send({ script: KEEP_TAGS, access: 'write' }, members);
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
        this.link.sender.retryLater(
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
    const keys = this.link.keys.entryAndLock(id);
    const send = (deadline: number): Promise<unknown> =>
      this.link.transport.run(
        SET,
        keys,
        [this.link.keys.channel, id, deadline, keepFor, text],
        'write',
      );
    const write = async (): Promise<unknown> => {
      if (this.link.backlog.hasPendingEviction(keys[0])) throw evictionPending();
      // What is not sent cannot land late, so it rejects at once.
      if (!this.link.transport.accepts(keys[0], 'write')) return send(0);
      return writeInTime(this.link.transport.clock, this.options.redisTimeout, send);
    };
    this.afterInvalidation('evicted', [id], [await write().catch((error: unknown) => error)]);
  }

  async evict(ids: readonly string[]): Promise<void> {
    this.afterInvalidation('evicted', ids, await this.sendEvictions('evicted', ids));
  }

  async expire(ids: readonly string[]): Promise<void> {
    const shared = [this.link.keys.channel];
    const replies = await this.link.sender.send(
      { script: EXPIRE, access: 'write', shared, isEviction: true },
      ids.map((id) => ({ keys: this.link.keys.entryAndLock(id), args: [id, randomPrefix()] })),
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
      this.link.backlog.addClear();
      this.link.transport.startRecovery(error as CacheUnavailableError);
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

  record(name: string, change?: RecordChange): Promise<string> {
    const args = change ? [change.from, change.to, change.keepFor] : [];
    const keys: Keys = [this.link.keys.key('fleet', name)];
    return this.link.transport.run(RECORD, keys, args, change ? 'write' : 'read');
  }

  async syncSlots({ process, limit, lease, using, urgent, lazy }: SlotDemand): Promise<SlotGrant> {
    const args = [this.link.keys.channel, process, limit, lease, using, urgent, lazy];
    const keys: Keys = [this.link.keys.key('fleet', 'slots')];
    const [granted, processes] = await this.link.transport.run<unknown[]>(
      SLOTS,
      keys,
      args,
      'write',
    );
    return { granted: Number(granted), processes: Number(processes) };
  }

  private sendEvictions(type: Eviction, names: readonly string[]): Promise<unknown[]> {
    return this.link.sender.send(
      { script: EVICT, access: 'read', shared: [this.link.keys.channel, type], isEviction: true },
      names.map((name) => ({ keys: this.keysOf(type, name), args: [name] })),
    );
  }

  /** Whatever kind of invalidation fails, an eviction of its keys is queued in its place. */
  private afterInvalidation(type: Eviction, names: readonly string[], replies: unknown[]): void {
    names.forEach((name, index) => {
      if (!isFailure(replies[index])) return;
      this.link.backlog.addEviction(this.keysOf(type, name)[0], () =>
        this.replayEviction(type, name),
      );
    });
    const failure = replies.find(isFailure);
    if (failure) this.link.transport.startRecovery(failure);
    for (const name of names) this.notices$.next({ type, name });
    if (failure) throw failure;
  }

  private async replayEviction(type: Eviction, name: string): Promise<void> {
    // If the log is still away, `logTags` has queued this tag for when it is back.
    const isLogged = type === 'tag-evicted' && this.link.transport.accepts(this.tagLog.key, 'read');
    if (isLogged) await this.tagLog.add([name]);
    const [reply] = await this.sendEvictions(type, [name]);
    if (isFailure(reply)) throw reply;
  }

  private keysOf(type: Eviction, name: string): Keys {
    return type === 'evicted'
      ? this.link.keys.entryAndLock(name)
      : [this.link.keys.key('tag', name)];
  }

  /** Locks go first. A load then either commits before the pass over entries, or not at all. */
  private async sendClear(): Promise<void> {
    await this.open();
    const patterns = [this.link.keys.pattern('load'), this.link.keys.pattern('entry')];
    await sweep(patterns, this.link.connection, this.link.transport);
    const scratch = this.link.keys.key('fleet', 'probe');
    await this.link.transport.run(
      EVICT,
      [scratch],
      [this.link.keys.channel, 'cleared', ''],
      'read',
    );
  }
}
