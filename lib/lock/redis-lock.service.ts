import { Injectable } from '@nestjs/common';
import { CacheUnavailableError, LockTimeoutError } from '../errors.js';
import * as parse from '../options/parsers.js';
import { leaseDuration, Settings } from '../options/settings.js';
import { CallContext } from '../runtime/call-context.js';
import { isObject } from '../runtime/objects.js';
import { Runtime } from '../runtime/runtime.js';
import { createStore } from '../store/create-store.js';
import { storeName } from '../runtime/store-name.js';
import { type LockRef, type LockStore, type Notice, Store } from '../store/store.interface.js';
import type { LoadStore } from '../store/load-store.interface.js';
import { Telemetry } from '../telemetry/telemetry.js';
import { HeldLock } from './held-lock.js';
import { Lease, type LeaseTerms, validity } from './lease.js';
import type { Lock, LockOptions } from './lock.interface.js';
import { Quorum } from './quorum.js';
import { MAX_WAITERS, type Try, WaitingLines } from './waiting-lines.js';

const CLOSED = 'The application has closed.';
const TOO_SLOW = 'The lease kept ending before its grant arrived. Give a longer `lease`.';
const CROWDED = `The lock is busy, and ${MAX_WAITERS} calls already wait for locks in this process.`;
const GRANT_ATTEMPTS = 3;
/** Short, since it goes to every process in a notice. */
const PROCESS_NAME_LENGTH = 12;

const lockOptions = parse.options({
  lease: leaseDuration,
  waitTimeout: parse.duration({ orInfinity: true }),
  autoRenew: parse.flag,
  holdAtLeast: parse.duration({ likeSeconds: 999 }),
  signal: parse.abortSignal,
});

type Request = ReturnType<typeof lockOptions>;

/**
 * Locks that exclude across the fleet. Yours never collide with a cache key's, survive `clear`,
 * and never degrade to "no lock": without Redis, they reject with `CacheUnavailableError`.
 */
@Injectable()
export class RedisLockService {
  /** @internal The name of this process in the fleet. */
  readonly process: string;
  /** @internal The locks of entries. */
  readonly loads: LoadStore;
  private readonly quorum: Quorum | undefined;
  private readonly lines: WaitingLines;
  private readonly leases = new Set<Lease>();
  private closed = false;

  /** @internal */
  constructor(
    private readonly settings: Settings,
    private readonly store: Store,
    private readonly runtime: Runtime,
    private readonly context: CallContext,
    private readonly telemetry: Telemetry,
  ) {
    const members = settings.quorum?.map((source, index) => {
      const observer = telemetry.observerOf(`lock.quorum[${index}]`);
      return createStore(source, settings, { runtime, observer, subscribe: false });
    });
    this.quorum = members && new Quorum(members, runtime);
    this.lines = new WaitingLines(runtime);
    this.process = runtime.randomId().slice(0, PROCESS_NAME_LENGTH);
    this.loads = store.loads;
    store.notices$.subscribe((notice) => this.hear(notice));
  }

  /** Takes the lock if it is free. `null` means that it is busy. */
  async tryAcquire(name: string, options?: LockOptions): Promise<Lock | null> {
    const request = this.parseRequest('tryAcquire', name, options);
    const result = await this.attempt(name, request);
    return 'won' in result ? result.won : null;
  }

  /** Waits for the lock. Rejects with `LockTimeoutError` after `waitTimeout`. */
  async acquire(name: string, options?: LockOptions): Promise<Lock> {
    return this.wait(name, this.parseRequest('acquire', name, options));
  }

  /**
   * Runs `work` under the lock, and releases it. Whatever `work` awaits may take the same lock
   * again with `withLock`. Losing the lock does not stop `work`: pass `lock.signal` on for that.
   */
  async withLock<T>(
    name: string,
    work: (lock: Lock) => Promise<T>,
    options?: LockOptions,
  ): Promise<T> {
    const request = this.parseRequest('withLock', name, options);
    parse.callback(work, { owner: 'withLock', option: 'work' });
    const outer = this.context.find(HeldLock, (held) => held.name === name && !held.isReleased);
    request.signal?.throwIfAborted();
    outer?.signal.throwIfAborted();
    const lock = outer ?? (await this.wait(name, request));
    lock.blocks++;
    lock.holdAtLeast = Math.max(lock.holdAtLeast, request.holdAtLeast ?? 0);
    try {
      return await this.context.run([lock], () => work(lock));
    } finally {
      if (--lock.blocks === 0) await lock.release();
    }
  }

  /**
   * @internal
   * While an entry's server is unreachable, a lock on the quorum stands in for the entry's own.
   * Resolves to nothing if there is no quorum to ask. Never rejects.
   */
  async standIn(id: string): Promise<Lease | { retryIn: number } | undefined> {
    const { quorum: store, settings } = this;
    const [ref, token] = [{ kind: 'load', name: id } as const, this.runtime.randomId()];
    const reply = await store?.lock(ref, token, settings.lease).catch(() => undefined);
    if (!store || reply?.status !== 'won') return reply?.status === 'busy' ? reply : undefined;
    return this.hold({ store, ref, token, duration: settings.lease, autoRenew: true });
  }

  /** @internal */
  async open(): Promise<void> {
    await this.quorum?.open();
  }

  /**
   * @internal
   * Frees entries' locks, so that other processes take over at once. A user's lock is left to its
   * lease, as the work under it may still be running.
   */
  async close(): Promise<void> {
    this.closed = true;
    const standIns = [...this.leases].filter(({ kind }) => kind === 'load');
    await Promise.all(standIns.map((lease) => lease.release()));
    for (const lease of this.leases) lease.lose();
    this.quorum?.close();
    this.lines.wakeAll();
  }

  private hear({ type, name, to }: Notice): void {
    if (type === 'gap') this.lines.wakeAll();
    if (type !== 'unlocked' || to !== this.process) return;
    if (this.lines.wake(name)) return;
    // Its waiters here have given up, so the turn passes to the next process.
    this.store.unlock({ kind: 'lock', name }, this.runtime.randomId()).catch(() => {});
  }

  private async wait(name: string, request: Request): Promise<HeldLock> {
    const { waitTimeout: timeout = 30_000, signal } = request;
    const attempt: Try<HeldLock> = () => this.attempt(name, request, this.process);
    if (this.lines.isFull) {
      // A crowd at one lock must not keep callers from another that is free.
      const result = await attempt();
      if ('won' in result) return result.won;
      throw Object.assign(new LockTimeoutError(name, 0), { message: CROWDED });
    }
    const lock = await this.lines.wait(storeName(name), { timeout, signal }, attempt);
    if (!lock) throw new LockTimeoutError(name, timeout);
    return lock;
  }

  private async attempt(
    name: string,
    request: Request,
    waiter?: string,
  ): ReturnType<Try<HeldLock>> {
    const { lease: duration = this.settings.lease, autoRenew = true, signal } = request;
    const store: LockStore = this.quorum ?? this.store;
    const ref: LockRef = { kind: 'lock', name: storeName(name) };
    if (!this.closed) await store.open();

    for (let wasted = 0; ; wasted++) {
      signal?.throwIfAborted();
      if (this.closed) throw new CacheUnavailableError(CLOSED);
      if (wasted === GRANT_ATTEMPTS) throw new CacheUnavailableError(TOO_SLOW);

      const terms = {
        store,
        ref,
        token: this.runtime.randomId(),
        duration,
        autoRenew,
        askedAt: this.runtime.now(),
      };
      const attempt = await store.lock(ref, terms.token, duration, waiter);
      if (attempt.status === 'busy') return attempt;
      // If the reply took the whole lease, someone else may hold the lock by now.
      const inTime = this.runtime.now() - terms.askedAt < validity(duration);
      const isWanted = !signal?.aborted && !this.closed;
      if (inTime && isWanted) return { won: this.grant(name, terms, request) };
      await store.unlock(ref, terms.token).catch(() => false);
    }
  }

  private grant(name: string, terms: LeaseTerms, { holdAtLeast = 0 }: Request): HeldLock {
    const lock = new HeldLock(name, this.hold(terms), {
      lost: (error) => this.telemetry.error('lock', error),
      // Where notices flow, the store says whose turn it is.
      released: () => (this.quorum || !this.store.isListening) && this.lines.wake(terms.ref.name),
    });
    lock.holdAtLeast = holdAtLeast;
    return lock;
  }

  private hold(terms: LeaseTerms): Lease {
    const lease = new Lease(terms, this.runtime, {
      fault: (error) => this.telemetry.error('lock', error),
      ended: (ended) => this.leases.delete(ended),
    });
    this.leases.add(lease);
    return lease;
  }

  private parseRequest(owner: string, name: unknown, options: unknown = {}): Request {
    parse.text(name, { owner, option: 'name' });
    // A hold that was meant in seconds fails in silence. A short lease or wait shows by itself.
    const mayWarn = isObject(options) && options.holdAtLeast !== undefined;
    const warn = (warning: string): void => this.telemetry.warn(`unit ${owner}`, () => warning);
    return lockOptions(options, { owner, option: '', warn: mayWarn ? warn : undefined });
  }
}
