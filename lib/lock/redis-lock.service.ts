import { Injectable } from '@nestjs/common';
import { performance } from 'node:perf_hooks';
import { CacheUnavailableError, LockTimeoutError } from '../errors.js';
import * as parse from '../options/parsers.js';
import { leaseDuration, Settings } from '../options/settings.js';
import { CallContext } from '../runtime/call-context.js';
import { isObject } from '../runtime/objects.js';
import { randomId } from '../runtime/random.js';
import { Timers } from '../runtime/timers.js';
import { createStore } from '../store/create-store.js';
import { storeName } from '../store/store-name.js';
import { type Attempt, type LockRef, type LockStore, Store } from '../store/store.interface.js';
import type { Subject } from '../telemetry/meter.js';
import { Telemetry } from '../telemetry/telemetry.js';
import { HeldLock } from './held-lock.js';
import { Lease, type LeaseTerms, validity } from './lease.js';
import type { Lock, LockOptions } from './lock.interface.js';
import { Quorum } from './quorum.js';
import { MAX_WAITERS, type Try, WaitingLines } from './waiting-lines.js';

/** @internal How an attempt to lock an entry ended. */
export type EntryClaim =
  | { readonly status: 'won' | 'stand-in'; readonly lease: Lease }
  | { readonly status: 'changed' | 'unreachable' }
  | Extract<Attempt, { status: 'busy' }>;

const FOREIGN = 'The key held another type of Redis value, and was deleted.';
const CLOSED = 'The application has closed.';
const TOO_SLOW = 'The lease kept ending before its grant arrived. Give a longer `lease`.';
const CROWDED = `The lock is busy, and ${MAX_WAITERS} calls already wait for locks in this process.`;
const GRANT_ATTEMPTS = 3;
const UNREACHABLE: EntryClaim = { status: 'unreachable' };

const lockOptions = parse.options({
  lease: leaseDuration,
  waitTimeout: parse.duration({ orInfinity: true }),
  autoRenew: parse.flag,
  signal: (value, place) => {
    // An HTTP request has `aborted` too.
    if (isObject(value) && 'throwIfAborted' in value) return value as unknown as AbortSignal;
    throw parse.invalid(place, 'an AbortSignal', value);
  },
});

type Request = ReturnType<typeof lockOptions>;

/**
 * Locks that exclude across the fleet. Yours never collide with a cache key's, survive `clear`,
 * and never degrade to "no lock": without Redis, they reject with `CacheUnavailableError`.
 */
@Injectable()
export class RedisLockService {
  private readonly quorum: Quorum | undefined;
  private readonly lines: WaitingLines;
  private readonly leases = new Set<Lease>();
  private closed = false;

  /** @internal */
  constructor(
    private readonly settings: Settings,
    private readonly store: Store,
    private readonly timers: Timers,
    private readonly context: CallContext,
    private readonly telemetry: Telemetry,
  ) {
    const members = settings.quorum?.map((source, index) => {
      const observer = telemetry.observerOf(`lock.quorum[${index}]`);
      return createStore(source, settings, observer, { subscribe: false });
    });
    this.quorum = members && new Quorum(members);
    this.lines = new WaitingLines(timers);
    store.notices$.subscribe(({ type, name }) => {
      if (type === 'unlocked') this.lines.wake(name);
      else if (type === 'gap') this.lines.wakeAll();
    });
  }

  /** Takes the lock if it is free. `null` means that it is busy. */
  async tryAcquire(name: string, options?: LockOptions): Promise<Lock | null> {
    const request = parseRequest('tryAcquire', name, options);
    const result = await this.attempt(name, request);
    return 'won' in result ? result.won : null;
  }

  /** Waits for the lock. Rejects with `LockTimeoutError` after `waitTimeout`. */
  async acquire(name: string, options?: LockOptions): Promise<Lock> {
    return this.wait(name, parseRequest('acquire', name, options));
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
    const request = parseRequest('withLock', name, options);
    parse.callback(work, { owner: 'withLock', option: 'work' });
    const outer = this.context.find(HeldLock, (held) => held.name === name && !held.isReleased);
    request.signal?.throwIfAborted();
    outer?.signal.throwIfAborted();
    const lock = outer ?? (await this.wait(name, request));
    lock.blocks++;
    try {
      return await this.context.run(lock, () => work(lock));
    } finally {
      if (--lock.blocks === 0) await lock.release();
    }
  }

  /**
   * @internal
   * Locks an entry for a load, unless it has changed from `seen` (`undefined` if it could not be
   * read). While the entry's server is unreachable, a quorum lock stands in. Never rejects.
   */
  async claimEntry(
    call: Subject & { id: string },
    seen: string | undefined,
    background: boolean,
  ): Promise<EntryClaim> {
    const { id } = call;
    const { lease: duration } = this.settings;
    const ref: LockRef = { kind: 'load', name: id };
    const terms = { ref, token: randomId(), duration, autoRenew: true };
    if (seen !== undefined) {
      const request = { seen, token: terms.token, lease: duration, background };
      const claim = await this.store.claim(id, request).catch(() => undefined);
      if (claim?.status === 'busy' || claim?.status === 'changed') return claim;
      if (claim?.status === 'healed') this.telemetry.error('decode', new Error(FOREIGN), call);
      if (claim) return { status: 'won', lease: this.hold({ ...terms, store: this.store }) };
    }

    if (!this.quorum || background) return UNREACHABLE;
    // A token of its own: the entry's server may be a member, and owe a release of the first.
    const standIn = { ...terms, token: randomId(), store: this.quorum };
    const attempt = await this.quorum.lock(ref, standIn.token, duration).catch(() => undefined);
    if (attempt?.status !== 'won') return attempt ?? UNREACHABLE;
    return { status: 'stand-in', lease: this.hold(standIn) };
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
    const loads = [...this.leases].filter(({ kind }) => kind === 'load');
    await Promise.all(loads.map((lease) => lease.release()));
    for (const lease of this.leases) lease.lose();
    this.quorum?.close();
    this.lines.wakeAll();
  }

  private async wait(name: string, request: Request): Promise<HeldLock> {
    const { waitTimeout: timeout = 30_000, signal } = request;
    const attempt: Try<HeldLock> = () => this.attempt(name, request);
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

  private async attempt(name: string, request: Request): ReturnType<Try<HeldLock>> {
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
        token: randomId(),
        duration,
        autoRenew,
        askedAt: performance.now(),
      };
      const attempt = await store.lock(ref, terms.token, duration);
      if (attempt.status === 'busy') return attempt;
      // If the reply took the whole lease, someone else may hold the lock by now.
      const inTime = performance.now() - terms.askedAt < validity(duration);
      if (inTime && !signal?.aborted && !this.closed) return { won: this.grant(name, terms) };
      await store.unlock(ref, terms.token).catch(() => false);
    }
  }

  private grant(name: string, terms: LeaseTerms): HeldLock {
    return new HeldLock(name, this.hold(terms), {
      lost: (error) => this.telemetry.error('lock', error),
      // Where notices flow they wake every process alike, which is fairer than a head start.
      released: () => (this.quorum || !this.store.isListening) && this.lines.wake(terms.ref.name),
    });
  }

  private hold(terms: LeaseTerms): Lease {
    const lease = new Lease(terms, this.timers, {
      fault: (error) => this.telemetry.error('lock', error),
      ended: (ended) => this.leases.delete(ended),
    });
    this.leases.add(lease);
    return lease;
  }
}

function parseRequest(owner: string, name: unknown, options: unknown = {}): Request {
  parse.text(name, { owner, option: 'name' });
  return lockOptions(options, { owner, option: '' });
}
