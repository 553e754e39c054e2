/* eslint-disable @typescript-eslint/require-await -- a store's methods are asynchronous */
import { Subject } from 'rxjs';
import { formatEnvelope, parseEnvelope } from '../../values/envelope.serializer.js';
import { CacheConfigError } from '../../errors.js';
import { idInName, nameOfKey } from '../../runtime/store-name.js';
import type { Runtime } from '../../runtime/runtime.js';
import { Store, WAITER_KEPT_FOR } from '../store.interface.js';
import type {
  EntryAction,
  LockReply,
  Notice,
  RecordChange,
  SlotDemand,
  SlotGrant,
  Stored,
  Write,
} from '../store.interface.js';
import { InProcessLoads } from './in-process-loads.js';
import { Ledger } from './ledger.js';
import { LeaseTable, sizeOf, Texts } from './tables.js';

interface Demand {
  readonly id: string;
  using: number;
  urgent: number;
  lazy: number;
  /** Those of `using` that the process has not heard of yet. */
  offered: number;
  turn: number;
}

/** The store in memory: for one process, and for the simulator's fleet. */
export class InProcessStore extends Store {
  readonly notices$ = new Subject<Notice>();
  readonly isListening = true;
  readonly isDegraded = false;
  readonly loads: InProcessLoads;
  private readonly texts: Texts;
  private readonly locks: LeaseTable<string>;
  /** The processes that wait for each lock. */
  private readonly queues: LeaseTable<LeaseTable<true>>;
  private readonly records: LeaseTable<string>;
  private readonly demands: LeaseTable<Demand>;
  private readonly ledger: Ledger;

  constructor(
    runtime: Runtime,
    private readonly maxBytes: number,
  ) {
    super(runtime);
    this.texts = new Texts(runtime, maxBytes);
    this.ledger = new Ledger(runtime);
    this.loads = new InProcessLoads(runtime, this.texts, this.ledger, this);
    this.locks = new LeaseTable(runtime);
    this.queues = new LeaseTable(runtime);
    this.records = new LeaseTable(runtime);
    this.demands = new LeaseTable(runtime);
  }

  async open(): Promise<void> {}

  close(): void {}

  now(): number {
    return this.runtime.now();
  }

  override checkSize(text: string): void {
    if (sizeOf(text) <= this.maxBytes) return;
    throw new CacheConfigError('The value does not fit in the store. Raise `memory.maxBytes`.');
  }

  read(
    names: readonly string[],
    ids: readonly string[],
    onReply: (index: number, text: Stored) => void,
  ): void {
    names.forEach((name, index) => onReply(index, this.texts.get('stamp', name) ?? null));
    ids.forEach((id, index) => onReply(names.length + index, this.texts.get('entry', id) ?? null));
  }

  async evict(names: readonly string[], entries: EntryAction = 'evict'): Promise<void> {
    for (const name of names) {
      const id = idInName(name);
      if (id !== undefined) {
        this.loads.locks.delete(id);
        if (entries === 'evict') this.texts.delete('entry', id);
        else if (entries === 'expire') this.expire(id);
      }
      this.ledger.note(name);
      this.texts.delete('stamp', name);
      this.notices$.next({ type: 'evicted', name });
    }
  }

  async evictOnce(names: readonly string[]): Promise<string[]> {
    await this.evict(names);
    return [];
  }

  set(id: string, { text, keepFor }: Write): Promise<void> {
    this.texts.set('entry', id, text, keepFor);
    return this.evict([nameOfKey(id)], 'keep');
  }

  async clear(): Promise<void> {
    this.ledger.beginAnew();
    this.texts.clear();
    this.notices$.next({ type: 'cleared', name: '' });
  }

  async lock(name: string, token: string, lease: number, waiter = ''): Promise<LockReply> {
    const queue = this.queues.get(name) ?? new LeaseTable<true>(this.runtime);
    if ((this.locks.get(name) ?? token) === token) {
      this.locks.set(name, token, lease);
      queue.delete(waiter);
      return { status: 'won' };
    }
    if (waiter) this.queues.keep(name, queue, WAITER_KEPT_FOR).set(waiter, true, WAITER_KEPT_FOR);
    return { status: 'busy', retryIn: Math.min(this.locks.timeLeft(name) + 1, this.pollDelay()) };
  }

  async extend(name: string, token: string, lease: number): Promise<boolean> {
    const held = this.locks.get(name) === token;
    if (held && lease > 0) this.locks.set(name, token, lease);
    return held;
  }

  async unlock(name: string, token: string): Promise<boolean> {
    const holder = this.locks.get(name);
    if ((holder ?? token) !== token) return false;
    this.locks.delete(name);
    const queue = this.queues.get(name);
    const [to] = queue?.names() ?? [];
    if (to !== undefined) {
      queue!.delete(to);
      this.notices$.next({ type: 'unlocked', name, to });
    }
    return holder !== undefined;
  }

  async record(name: string, change?: RecordChange, beside?: string): Promise<string> {
    const key = JSON.stringify([name, beside]);
    const text = this.records.get(key) ?? '';
    return text === change?.from ? this.records.keep(key, change.to, change.keepFor) : text;
  }

  async announce(topic: string, text: string): Promise<boolean> {
    this.notices$.next({ type: 'message', name: topic, text });
    return true;
  }

  /** Deals the slots as the Redis script does. */
  async syncSlots({
    process: id,
    using,
    urgent,
    lazy,
    limit,
    lease,
  }: SlotDemand): Promise<SlotGrant> {
    const all = this.demands.names().map((name) => this.demands.get(name)!);
    const [last, others] = [this.demands.get(id), all.filter((other) => other.id !== id)];
    let lastTurn = Math.max(0, ...all.map(({ turn }) => turn));
    const turn = last && last.urgent + last.lazy > 0 ? last.turn : lastTurn + 1;
    const me: Demand = { id, using, urgent, lazy, offered: 0, turn };
    const line = [me, ...others].sort((a, b) => a.turn - b.turn || (a.id < b.id ? -1 : 1));

    const shares = new Map<Demand, number>();
    let free = line.reduce((left, demand) => left - demand.using, limit);
    const give = (demand: Demand, need: 'urgent' | 'lazy', most: number): number => {
      const count = Math.min(most, demand[need]);
      free -= count;
      demand[need] -= count;
      if (count > 0) shares.set(demand, (shares.get(demand) ?? 0) + count);
      return count;
    };
    if (last) give(me, 'lazy', last.offered - give(me, 'urgent', last.offered));
    for (const need of ['urgent', 'lazy'] as const) {
      while (free > 0 && line.some((demand) => demand[need] > 0)) {
        for (const demand of line) if (free > 0) give(demand, need, 1);
      }
    }

    const served = line.filter((demand) => shares.has(demand));
    for (const demand of served) {
      demand.using += shares.get(demand)!;
      demand.turn = ++lastTurn;
      if (demand !== me) demand.offered += shares.get(demand)!;
    }
    if (me.using + me.urgent + me.lazy > 0) this.demands.set(id, me, lease);
    else this.demands.delete(id);
    for (const { id: name } of served) if (name !== id) this.notices$.next({ type: 'slots', name });
    return { granted: shares.get(me) ?? 0, processes: line.length };
  }

  private expire(id: string): void {
    const text = this.texts.get('entry', id);
    if (text === undefined) return;
    const envelope = parseEnvelope(text);
    const expiresAt = Math.min(envelope.expiresAt, this.now());
    const writeId = this.runtime.randomId();
    this.texts.set('entry', id, formatEnvelope({ ...envelope, writeId, expired: true, expiresAt }));
  }
}
