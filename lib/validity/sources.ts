import { CacheConfigError } from '../errors.js';
import * as parse from '../options/parsers.js';
import { MAX_NAMES, type Policy } from '../options/policy.js';
import type { Scope, Session } from '../options/scopes.js';
import { findEnclosing } from '../runtime/call-context.js';
import type { Moment } from '../runtime/runtime.js';
import { storeName } from '../runtime/store-name.js';
import type { Meter } from '../telemetry/meter.js';

/** Marks `Sources`, which may be of the other of the ESM and CommonJS builds. */
const IS_LOAD = Symbol.for('nestjs-cache-guard:load');

/** A call whose load the sources belong to. */
export interface Subject {
  readonly meter: Meter;
  readonly policy: Policy;
  readonly args: readonly unknown[];
  readonly scope: Scope;
  readonly session: Session | undefined;
  readonly target: { readonly keyPrefix?: string };
  readonly isTagged: boolean;
}

/** What one run of a method has read. Its result is valid only while all of that is unchanged. */
export class Sources {
  readonly [IS_LOAD] = true;
  readonly names = new Set<string>();
  /** The earliest expiry among the entries that it read, on the fleet's clock. */
  expiresAt = Infinity;
  /** The oldest state of the database that it read from a replica, on the fleet's clock. */
  asOf = Infinity;
  /** Whether the method has called `cacheTag`. */
  hasCalledCacheTag = false;
  /** Why its result must not be stored. */
  refusal: Error | undefined;
  /** Whether its result is for its own caller alone. */
  isPrivate = false;

  /** A batch has many `calls`. The entry of each depends on all that the run reads. */
  constructor(
    readonly calls: readonly Subject[],
    readonly began: Moment,
    /** Whether it is a background run, or is inside one. */
    readonly isBackground = false,
  ) {}

  get subject(): Subject {
    return this.calls[0]!;
  }

  /** A list that lacks a name would miss its eviction, so past the limit the result is refused. */
  add(names: Iterable<string>): void {
    for (const name of names) {
      if (this.names.size < MAX_NAMES) this.names.add(name);
      else if (!this.names.has(name)) this.refusal ??= tooManyNames();
    }
  }

  expireBy(time: number): void {
    this.expiresAt = Math.min(this.expiresAt, time);
  }

  /** It has read the database as it was at this time. Any eviction since then fences it. */
  readAsOf(time: number): void {
    this.asOf = Math.min(this.asOf, time);
  }

  /** It has read an expired value or a fallback, or has gone on after a failure. */
  degrade(): void {
    this.expireBy(0);
  }

  get isDegraded(): boolean {
    return this.expiresAt === 0;
  }

  /** The result is returned unstored, and `reason` is logged. So is any result built from it. */
  refuse(reason: Error, isPrivate = false): void {
    this.refusal ??= reason;
    this.isPrivate ||= isPrivate;
  }

  /** Takes over all that a run inside this one has read. */
  inherit(inner: Sources): void {
    this.add(inner.names);
    this.expireBy(inner.expiresAt);
    this.readAsOf(inner.asOf);
    if (inner.refusal) this.refuse(inner.refusal, inner.isPrivate);
  }
}

export function tooManyNames(): CacheConfigError {
  const fix = 'Use broader tags, or call uncached code inside it.';
  return new CacheConfigError(`It depends on more than ${MAX_NAMES} tags, entries or rows. ${fix}`);
}

/**
 * Adds tags to the entry of the cached method that it is called in, and to those of the cached
 * methods around that one. Outside a cached method it does nothing.
 *
 * @example cacheTag(`author:${post.authorId}`);
 */
export function cacheTag(...tags: (string | readonly string[])[]): void {
  const sources = findEnclosing((subject) => IS_LOAD in subject) as Sources | undefined;
  const place = { owner: 'cacheTag', option: 'tags' };
  if (!sources) return;
  const names = parse.texts(tags.flat(), place).map((tag) => storeName(tag));
  sources.add(names);
  sources.hasCalledCacheTag ||= names.length > 0;
}
