import { Injectable } from '@nestjs/common';
import { CacheUnavailableError, LockLostError, LockTimeoutError } from '../errors.js';
import type { Duration } from '../options/cache-policy.interface.js';
import * as parse from '../options/parsers.js';
import { leaseDuration, Settings } from '../options/settings.js';
import { CallContext } from '../runtime/call-context.js';
import { isObject } from '../runtime/objects.js';
import { Runtime } from '../runtime/runtime.js';
import { createStore } from '../store/create-store.js';
import { storeName } from '../runtime/store-name.js';
import type { LoadStore } from '../store/load-store.interface.js';
import { type Notice, Store } from '../store/store.interface.js';
import { Telemetry } from '../telemetry/telemetry.js';
import { Lease, type LeaseTerms, validity } from './lease.js';
import { Quorum } from './quorum.js';
import { type Attempt, MAX_WAITERS, WaitingLines } from './waiting-lines.js';

const CLOSED = 'The application has closed.';
const TOO_SLOW = 'The lease kept ending before its grant arrived. Give a longer `lease`.';
const CROWDED = `The lock is busy, and ${MAX_WAITERS} calls already wait for locks in this process.`;
/** Begins the name of a lock that stands in for an entry's own. No user's lock has such a name. */
const STAND_IN = '~load ';
const GRANT_ATTEMPTS = 3;
/** Short, since it goes to every process in a notice. */
const PROCESS_NAME_LENGTH = 12;

/** How a lock is taken and held. */
export interface LockOptions {
  /**
   * The life of the lock if it is not renewed.
   * @default the module's `lock.lease`
   */
  lease?: Duration;
  /**
   * The longest `acquire` and `withLock` wait for a busy lock. `0` tries once.
   * @default '30s'
   */
  waitTimeout?: Duration;
  /**
   * Renew the lease until the lock is released. `false`: the lock is lost when the lease ends.
   * @default true
   */
  autoRenew?: boolean;
  /**
   * A release keeps the lock in Redis until this long after it was taken. With `tryAcquire`, a job
   * that every process schedules then runs once a tick, however soon it ends.
   */
  holdAtLeast?: Duration;
  /** Ends the wait, with the signal's reason. It has no effect on a lock that is held. */
  signal?: AbortSignal;
}

/** A lock that was acquired. */
export interface Lock {
  /** Aborts with a `LockLostError` if the lock is lost before it is released. */
  readonly signal: AbortSignal;
  /** Asks Redis. Rejects with `CacheUnavailableError` if it cannot say. */
  isHeld(): Promise<boolean>;
  /**
   * Frees the lock, at once or after `holdAtLeast`, and says whether it was known to be held until
   * now. Never rejects.
   */
  release(): Promise<boolean>;
}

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
      return createStore(source, settings, observer, runtime);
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
    const outer = this.context.find(Lease, (held) => held.terms.name === name && !held.isReleased);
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
  async standIn(id: string): Promise<Attempt<Lease> | undefined> {
    return this.quorum && this.attempt(id, {}, undefined, STAND_IN + id).catch(() => undefined);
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
    const standIns = [...this.leases].filter(({ terms }) => terms.key.startsWith(STAND_IN));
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
    this.store.unlock(name, this.runtime.randomId()).catch(() => {});
  }

  private async wait(name: string, request: Request): Promise<Lease> {
    const { waitTimeout: timeout = 30_000, signal } = request;
    const attempt = (): Promise<Attempt<Lease>> => this.attempt(name, request, this.process);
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
    { signal, lease: duration = this.settings.lease, autoRenew, holdAtLeast }: Request,
    waiter?: string,
    key = storeName(name),
  ): Promise<Attempt<Lease>> {
    const store = this.quorum ?? this.store;
    if (!this.closed) await store.open();

    for (let wasted = 0; ; wasted++) {
      signal?.throwIfAborted();
      if (this.closed) throw new CacheUnavailableError(CLOSED);
      if (wasted === GRANT_ATTEMPTS) throw new CacheUnavailableError(TOO_SLOW);

      const [token, askedAt] = [this.runtime.randomId(), this.runtime.now()];
      const terms = { name, store, key, token, duration, askedAt, autoRenew, holdAtLeast };
      const reply = await store.lock(key, token, duration, waiter);
      if (reply.status === 'busy') return reply;
      // If the reply took the whole lease, someone else may hold the lock by now.
      const inTime = this.runtime.now() - askedAt < validity(duration);
      if (inTime && !signal?.aborted && !this.closed) return { won: this.hold(terms) };
      await store.unlock(key, token).catch(() => false);
    }
  }

  private hold(terms: LeaseTerms): Lease {
    const lease: Lease = new Lease(terms, this.runtime, {
      fault: (error) => {
        // A load goes on without its lock.
        const isHarmless = error instanceof LockLostError && terms.key.startsWith(STAND_IN);
        if (!isHarmless) this.telemetry.error('lock', error);
      },
      ended: () => {
        this.leases.delete(lease);
        // Where notices flow, the store says whose turn it is.
        if (this.quorum || !this.store.isListening) this.lines.wake(terms.key);
      },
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
