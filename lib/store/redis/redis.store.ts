import { Subject } from 'rxjs';
import { jittered } from '../../runtime/runtime.js';
import { Store } from '../store.interface.js';
import type {
  EntryAction,
  LockRef,
  LockReply,
  Notice,
  RecordChange,
  SlotDemand,
  SlotGrant,
  Stamped,
  StampRequest,
  StoreObserver,
  Write,
} from '../store.interface.js';
import { KeyListing } from './key-listing.js';
import { Ledgers } from './ledgers.js';
import type { Keys } from './link/connection.js';
import { Link, type LinkOptions } from './link/link.js';
import type { OnReply } from './link/reader.js';
import { RedisEvictions } from './redis-evictions.js';
import { RedisIntents } from './redis-intents.js';
import { RedisLoads } from './redis-loads.js';
import { RedisLocks } from './redis-locks.js';
import type { RedisSource } from './redis-source.js';
import { RECORD } from './scripts/entries.js';
import { SLOTS } from './scripts/locks.js';

/** The store on Redis: it maps each operation to its keys and its script. */
export class RedisStore extends Store {
  readonly notices$ = new Subject<Notice>();
  readonly loads: RedisLoads;
  readonly intents: RedisIntents;
  readonly listing: KeyListing;
  private readonly link: Link;
  private readonly ledgers: Ledgers;
  private readonly evictions: RedisEvictions;
  private readonly locks: RedisLocks;
  private opening: Promise<void> | undefined;

  constructor(
    source: RedisSource,
    private readonly options: LinkOptions,
    observer: StoreObserver,
  ) {
    super();
    const deliver = (notice: Notice): void => this.notices$.next(notice);
    const clear = (): Promise<void> => this.evictions.sendClear();
    this.link = new Link(source, options, observer, { deliver, clear });
    const { keys, connection, transport, sender } = this.link;
    this.ledgers = new Ledgers(this.link, this);
    this.evictions = new RedisEvictions(this.link, this.ledgers, deliver);
    this.loads = new RedisLoads(this.link, this.ledgers, () => this.pollDelay());
    this.intents = new RedisIntents(this.link);
    this.listing = new KeyListing(keys, connection, transport);
    this.locks = new RedisLocks(keys, sender, transport);
  }

  get isListening(): boolean {
    return this.link.isListening;
  }

  get isDegraded(): boolean {
    return this.link.transport.isDegraded;
  }

  open(): Promise<void> {
    return (this.opening ??= this.link.open().then(async () => {
      // A store that does not subscribe runs no loads.
      if (!this.options.subscribe) return;
      // Without notices, nothing else would tell of intents.
      if (!this.isListening) this.notices$.next({ type: 'intent', name: '' });
      await this.ledgers.open();
    }));
  }

  /** Only starts the notices, for a store that does not `subscribe`. Resolves after the first try. */
  listen(): Promise<void> {
    return this.link.listen();
  }

  close(): Promise<void> {
    return this.link.close().then(() => this.ledgers.close());
  }

  now(): number {
    return this.link.transport.clock.now();
  }

  pollDelay(): number {
    return jittered(this.isListening ? 1_000 : 80);
  }

  read(names: readonly string[], ids: readonly string[], onReply: OnReply): void {
    if (!this.opening) this.open().catch(() => {});
    const keys = names.map((name) => this.link.keys.stampOf(name));
    for (const id of ids) keys.push(this.link.keys.key('entry', id));
    this.link.reader.read(keys, onReply);
  }

  stamp(requests: readonly StampRequest[]): Promise<(Stamped | undefined)[]> {
    return this.ledgers.stamp(requests);
  }

  evict(names: readonly string[], entries: EntryAction = 'evict'): Promise<void> {
    return this.evictions.evict(names, entries);
  }

  evictOnce(names: readonly string[]): Promise<string[]> {
    return this.evictions.evictOnce(names);
  }

  set(id: string, write: Write): Promise<void> {
    return this.evictions.set(id, write);
  }

  clear(): Promise<void> {
    return this.evictions.clear();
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

  record(name: string, change?: RecordChange, beside?: string): Promise<string> {
    const args = change ? [change.from, change.to, change.keepFor] : [];
    const keys: Keys = [this.link.keys.record(name, beside)];
    return this.link.transport.run(RECORD, keys, args, 'read');
  }

  announce(topic: string, text: string): Promise<boolean> {
    return this.link.publish(`message ${encodeURIComponent(topic)} ${text}`);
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
}
