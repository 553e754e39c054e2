/* eslint-disable @typescript-eslint/require-await -- a store's methods are asynchronous */
import { Subject } from 'rxjs';
import { formatEnvelope, parseEnvelope } from '../../values/envelope-format.js';
import { CacheConfigError } from '../../errors.js';
import type { Runtime } from '../../runtime/runtime.js';
import { Store, TAG_LOG_LENGTH, WAITER_KEPT_FOR } from '../store.interface.js';
import type {
  LockRef,
  LockReply,
  Notice,
  RecordChange,
  SlotDemand,
  SlotGrant,
  Stored,
  TagRequest,
  Write,
} from '../store.interface.js';
import { InProcessLoads } from './in-process-loads.js';
import { LeaseTable } from './lease-table.js';
import { SlotDealer } from './slot-dealer.js';
import { sizeOf, Texts } from './texts.js';

interface TagLog {
  readonly epoch: string;
  readonly tags: string[];
  /** How many tags have been cut from its start. */
  cut: number;
  until: number;
}

/** The store in memory: for one process, and for the simulator's fleet. */
export class InProcessStore extends Store {
  readonly notices$ = new Subject<Notice>();
  readonly isListening = true;
  readonly isDegraded = false;
  readonly loads: InProcessLoads;
  private readonly texts: Texts;
  private readonly locks: Record<LockRef['kind'], LeaseTable<string>>;
  /** The processes that wait for each lock. */
  private readonly queues: LeaseTable<LeaseTable<true>>;
  private readonly records: LeaseTable<string>;
  private readonly slots: SlotDealer;
  private tagLog: TagLog | undefined;

  constructor(
    private readonly runtime: Runtime,
    private readonly maxBytes: number,
  ) {
    super();
    const publish = (notice: Notice): void => this.notices$.next(notice);
    this.texts = new Texts(runtime, maxBytes);
    this.loads = new InProcessLoads(runtime, this.texts, publish, () => this.pollDelay());
    this.locks = { load: this.loads.locks, lock: new LeaseTable(runtime) };
    this.queues = new LeaseTable(runtime);
    this.records = new LeaseTable(runtime);
    this.slots = new SlotDealer(runtime, (name) => publish({ type: 'slots', name }));
  }

  async open(): Promise<void> {}

  close(): void {}

  now(): number {
    return this.runtime.now();
  }

  pollDelay(): number {
    return this.runtime.jittered(1_000);
  }

  override checkSize(text: string): void {
    if (sizeOf(text) <= this.maxBytes) return;
    throw new CacheConfigError('The value does not fit in the store. Raise `memory.maxBytes`.');
  }

  read(
    ids: readonly string[],
    tags: readonly string[],
    onReply: (index: number, text: Stored) => void,
  ): void {
    ids.forEach((id, index) => onReply(index, this.texts.get('entry', id) ?? null));
    tags.forEach((tag, index) => onReply(ids.length + index, this.texts.get('tag', tag) ?? null));
  }

  async keepTags(requests: readonly TagRequest[]): Promise<Stored[]> {
    return requests.map(({ tag, create, keepFor }) => {
      const token = this.texts.get('tag', tag) ?? (create ? this.runtime.randomId() : null);
      const isShorter = this.texts.timeLeft('tag', tag) < keepFor;
      if (token && isShorter) this.texts.set('tag', tag, token, keepFor);
      return token;
    });
  }

  async tagLogEnd(keepFor: number): Promise<string> {
    const log = this.liveTagLog() ?? { epoch: this.runtime.randomId(), tags: [], cut: 0, until: 0 };
    log.until = Math.max(log.until, this.now() + keepFor);
    this.tagLog = log;
    return `${log.epoch} ${log.cut + log.tags.length}`;
  }

  async evictedSince(end: string, tags: readonly string[]): Promise<string[]> {
    const [epoch, offset] = end.split(' ');
    const log = this.liveTagLog();
    if (!log || log.epoch !== epoch || Number(offset) < log.cut) return [...tags];
    const evicted = new Set(log.tags.slice(Number(offset) - log.cut));
    return tags.filter((tag) => evicted.has(tag));
  }

  async logTags(tags: readonly string[]): Promise<void> {
    const log = this.liveTagLog();
    if (!log || log.tags.push(...tags) < 2 * TAG_LOG_LENGTH) return;
    log.cut += log.tags.splice(0, log.tags.length - TAG_LOG_LENGTH).length;
  }

  async set(id: string, { text, keepFor }: Write): Promise<void> {
    this.texts.set('entry', id, text, keepFor);
    this.overrule(id);
  }

  async evict(ids: readonly string[]): Promise<void> {
    for (const id of ids) {
      this.texts.delete('entry', id);
      this.overrule(id);
    }
  }

  async expire(ids: readonly string[]): Promise<void> {
    for (const id of ids) {
      const text = this.texts.get('entry', id);
      if (text !== undefined) {
        const envelope = parseEnvelope(text);
        const expiresAt = Math.min(envelope.expiresAt, this.now());
        const writeId = this.runtime.randomId();
        this.texts.set(
          'entry',
          id,
          formatEnvelope({ ...envelope, writeId, expired: true, expiresAt }),
        );
      }
      this.overrule(id);
    }
  }

  async evictTags(tags: readonly string[]): Promise<void> {
    for (const tag of tags) {
      this.texts.delete('tag', tag);
      this.notices$.next({ type: 'tag-evicted', name: tag });
    }
  }

  async clear(): Promise<void> {
    this.locks.load.clear();
    this.texts.clear('entry');
    this.notices$.next({ type: 'cleared', name: '' });
  }

  async lock(
    { kind, name }: LockRef,
    token: string,
    lease: number,
    waiter = '',
  ): Promise<LockReply> {
    const table = this.locks[kind];
    const queue = this.queues.get(kind + name) ?? new LeaseTable<true>(this.runtime);
    if ((table.get(name) ?? token) === token) {
      table.set(name, token, lease);
      queue.delete(waiter);
      return { status: 'won' };
    }
    if (waiter) {
      this.queues.keep(kind + name, queue, WAITER_KEPT_FOR).set(waiter, true, WAITER_KEPT_FOR);
    }
    return { status: 'busy', retryIn: Math.min(table.timeLeft(name) + 1, this.pollDelay()) };
  }

  async extend({ kind, name }: LockRef, token: string, lease: number): Promise<boolean> {
    const held = this.locks[kind].get(name) === token;
    if (held && lease > 0) this.locks[kind].set(name, token, lease);
    return held;
  }

  async unlock({ kind, name }: LockRef, token: string): Promise<boolean> {
    const holder = this.locks[kind].get(name);
    if ((holder ?? token) !== token) return false;
    this.locks[kind].delete(name);
    const queue = this.queues.get(kind + name);
    const [to] = queue?.names() ?? [];
    if (to !== undefined) {
      queue!.delete(to);
      this.notices$.next({ type: 'unlocked', name, to });
    }
    return holder !== undefined;
  }

  async record(name: string, change?: RecordChange): Promise<string> {
    const text = this.records.get(name) ?? '';
    return text === change?.from ? this.records.keep(name, change.to, change.keepFor) : text;
  }

  async syncSlots(demand: SlotDemand): Promise<SlotGrant> {
    return this.slots.sync(demand);
  }

  private liveTagLog(): TagLog | undefined {
    return this.tagLog && this.tagLog.until > this.now() ? this.tagLog : undefined;
  }

  private overrule(id: string): void {
    this.locks.load.delete(id);
    this.notices$.next({ type: 'evicted', name: id });
  }
}
