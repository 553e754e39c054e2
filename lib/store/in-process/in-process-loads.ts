/* eslint-disable @typescript-eslint/require-await -- a store's methods are asynchronous */
import type { Subject } from 'rxjs';
import { isMarkedExpired, writeIdOf } from '../../values/envelope.serializer.js';
import type { Runtime } from '../../runtime/runtime.js';
import { nameOfKey } from '../../runtime/store-name.js';
import { ANSWERED, FAILED, MAX_RUNNING, PAUSE } from '../load-store.interface.js';
import type {
  Claim,
  ClaimRequest,
  CommitRequest,
  Hold,
  HoldStatus,
  LoadStore,
  Stamps,
} from '../load-store.interface.js';
import { type Notice, WAITER_KEPT_FOR } from '../store.interface.js';
import type { Ledger } from './ledger.js';
import { LeaseTable, type Texts } from './tables.js';

const PAUSED = 'paused';

/** The protocol of loads in memory. It gives the answers that the Redis scripts give. */
export class InProcessLoads implements LoadStore {
  readonly locks: LeaseTable<string>;
  private readonly running: LeaseTable<LeaseTable<true>>;
  /** The process that waits for an entry, or `*` if several do. */
  private readonly marks: LeaseTable<string>;
  private readonly results: LeaseTable<string>;

  constructor(
    private readonly runtime: Runtime,
    private readonly texts: Texts,
    private readonly ledger: Ledger,
    private readonly store: { readonly notices$: Subject<Notice>; pollDelay(): number },
  ) {
    this.locks = new LeaseTable(runtime);
    this.running = new LeaseTable(runtime);
    this.marks = new LeaseTable(runtime);
    this.results = new LeaseTable(runtime);
  }

  async claim(requests: readonly ClaimRequest[]): Promise<Claim[]> {
    return requests.map((request) => this.findNews(request) ?? this.take(request));
  }

  async commit(requests: readonly CommitRequest[]): Promise<HoldStatus[]> {
    return requests.map((request) => (this.act(request) ? 'held' : 'fenced'));
  }

  async stamp(lifetimes: ReadonlyMap<string, number>): Promise<Stamps> {
    const stamps = Array.from(lifetimes, ([name, keepFor]) => {
      const stamp = this.texts.get('stamp', name) ?? this.runtime.randomId();
      this.texts.set('stamp', name, stamp, Math.max(keepFor, this.texts.timeLeft('stamp', name)));
      return [name, { stamp, ...this.ledger.about(name) }] as const;
    });
    return new Map(stamps);
  }

  private findNews({ id, mode, seen, awaited }: ClaimRequest): Claim | undefined {
    if (mode === 'look') return { status: 'free', running: this.tokensOf(id), retryIn: 0 };
    const entry = this.texts.get('entry', id);
    const current = writeIdOf(entry);
    for (const [token, takesValue] of awaited) {
      const text = this.results.get(token) ?? (current === token ? entry : undefined);
      const mayTake = takesValue || text === FAILED || text === ANSWERED;
      if (text && mayTake) return { status: 'result', token, text, running: this.tokensOf(id) };
    }
    const isChanged = current !== '' && current !== seen && !isMarkedExpired(entry!);
    return isChanged ? { status: 'changed' } : undefined;
  }

  private take({ id, mode, process, tokenPrefix, lease }: ClaimRequest): Claim {
    const loads = this.running.get(id);
    const running = loads?.names() ?? [];
    const resent = mode !== 'watch' && running.find((name) => name.startsWith(tokenPrefix));
    const token = resent || tokenPrefix + this.runtime.randomId().slice(tokenPrefix.length);
    if (resent || mode === 'uncounted') return this.win(id, token);

    const lock = this.locks.get(id);
    const holder = lock === PAUSED && mode !== 'refresh' ? undefined : lock;
    const isBusy = holder !== undefined && mode !== 'unlocked';
    const isCrowded = running.length >= MAX_RUNNING;
    if (mode !== 'watch' && !isBusy && !isCrowded) {
      if (mode !== 'unlocked') this.locks.set(id, token, lease);
      this.count(id, token, lease);
      return this.win(id, token);
    }

    const mark = (this.marks.get(id) ?? process) === process ? process : '*';
    if (mode !== 'refresh') this.marks.keep(id, mark, Math.max(lease, WAITER_KEPT_FOR));
    const timeLeft = isBusy
      ? this.locks.timeLeft(id)
      : Math.min(lease, ...running.map((name) => loads!.timeLeft(name)));
    const status = isBusy ? 'busy' : isCrowded ? 'crowded' : 'free';
    const retryIn = Math.min(timeLeft + 1, this.store.pollDelay());
    return { status, running, retryIn };
  }

  private tokensOf(id: string): string[] {
    return this.running.get(id)?.names() ?? [];
  }

  private win(id: string, token: string): Claim {
    const base = writeIdOf(this.texts.get('entry', id));
    const { evictedAgo } = this.ledger.about(nameOfKey(id));
    return { status: 'won', hold: { id, token, base, mark: this.ledger.end }, evictedAgo };
  }

  private act({ hold, process, step: { action, text, keepFor } }: CommitRequest): boolean {
    const { id, token } = hold;
    const entry = this.texts.get('entry', id);
    if (token !== '' && writeIdOf(entry) === token) return true;
    const [isLocked, isHeld] = [this.owns(hold), this.stands(hold)];
    if (action === 'renew') {
      if (isLocked) this.locks.set(id, token, keepFor!);
      if (this.running.get(id)?.get(token)) this.count(id, token, keepFor!);
      return isHeld;
    }

    const othersWait = (this.marks.get(id) ?? process) !== process;
    const isStored = isHeld && action === 'write';
    if (isStored) this.texts.set('entry', id, text!, keepFor);

    if (action !== 'unlock') this.uncount(id, token);
    if (isLocked && action === 'pause') this.locks.set(id, PAUSED, PAUSE);
    else if (isLocked) this.locks.delete(id);

    const isDropped = isHeld && action === 'drop' && entry !== undefined;
    if (isDropped) this.texts.delete('entry', id);
    if (othersWait && text && !isStored) this.results.set(token, text, WAITER_KEPT_FOR);
    if (isDropped) this.store.notices$.next({ type: 'evicted', name: nameOfKey(id) });
    else if (othersWait) this.store.notices$.next({ type: 'released', name: id });
    return isHeld;
  }

  private owns({ id, token }: Hold): boolean {
    return token !== '' && this.locks.get(id)?.startsWith(token) === true;
  }

  private stands(hold: Hold): boolean {
    const { id, base, mark } = hold;
    if (mark && !this.ledger.isUnevicted(nameOfKey(id), mark)) return false;
    return this.owns(hold) || writeIdOf(this.texts.get('entry', id)) === base;
  }

  private count(id: string, token: string, lease: number): void {
    const loads = this.running.get(id) ?? new LeaseTable<true>(this.runtime);
    this.running.keep(id, loads, lease).set(token, true, lease);
  }

  /** The mark goes with the last load. */
  private uncount(id: string, tokenOrPrefix: string): void {
    const loads = this.running.get(id);
    const token = tokenOrPrefix && loads?.names().find((name) => name.startsWith(tokenOrPrefix));
    if (!loads || !token) return;
    loads.delete(token);
    if (loads.names().length > 0) return;
    this.running.delete(id);
    this.marks.delete(id);
  }
}
