import {
  type Envelope,
  type EnvelopeKind,
  formatEnvelope,
  type StampedNames,
} from '../values/envelope.serializer.js';
import { evaluate } from '../options/parsers.js';
import type { Environment } from '../validity/validity.js';
import type { Write } from '../store/store.interface.js';
import type { Call } from '../read/call.js';
import { Entry, toList } from '../read/entry.js';
import { staleTtl } from '../read/freshness.js';

/** A pass marker lasts this much longer than the load did, so that the next load can renew it. */
const PASS_MARGIN = 2_000;

/** An entry is kept at least this long if what it was built from ends its life early. */
const WAITERS_MARGIN = 1_000;

/** A result, ready for the store. */
export interface Built {
  /** The entry, or a pass marker if it is not to be stored. */
  readonly write: Write;
  readonly isStored: boolean;
  /** What callers take their copies from. There is none if the value cannot be encoded. */
  readonly entry?: Entry;
  /** Why it is not stored, unless its `ttl` is 0. */
  readonly error?: unknown;
}

/** What an envelope says of the load that it came from. */
export interface LoadFacts {
  readonly writeId: string;
  readonly stamps: StampedNames;
  readonly loadDuration: number;
  /** The write id of the pass marker that the load ran under. */
  readonly passId?: string;
  /** When it expires at the latest, whatever its `ttl`. With 0, it is never fresh. */
  readonly expiresBy?: number;
  /** How long it is kept at most, fresh or stale. */
  readonly keepAtMost?: number;
  /** A reason not to store the result, found before it was built. */
  readonly error?: unknown;
}

export function kindOf(value: unknown): EnvelopeKind {
  return value === null || value === undefined ? 'empty' : 'value';
}

/** Puts results in envelopes, and decides how long each lives. */
export class EntryBuilder {
  constructor(private readonly parts: Environment) {}

  /** Never throws. Callers get a copy each even if only the `ttl` function fails. */
  build(call: Call, kind: EnvelopeKind, value: unknown, facts: LoadFacts): Built {
    const { serializer, runtime } = this.parts;
    const { policy, self, target } = call;
    const { expiresBy = Infinity, stamps } = facts;
    let entry: Entry | undefined;
    try {
      const renewUntil = policy.renew && expiresBy < Infinity ? expiresBy : undefined;
      const tags = toList(stamps, policy.version, renewUntil);
      const envelope = this.envelope(kind, serializer.encode(value, policy.types), tags, facts);
      const made = new Entry(envelope, serializer);
      // What cannot be decoded must not be left for the fleet to trip over.
      made.open(policy.types);
      entry = made;

      const valueTtl = value === target.unshared ? 0 : policy.ttl;
      const ttl = kind === 'value' ? evaluate(valueTtl, self, [value]) : policy.emptyTtl;
      if (ttl === 0 || facts.error !== undefined) return { ...this.passMarker(facts), entry };
      const { loadedAt } = envelope;
      const life = Math.min(runtime.jittered(ttl, policy.jitter), expiresBy - loadedAt);
      const stored = { ...envelope, expiresAt: loadedAt + Math.max(0, life), expired: life <= 0 };
      const stale = kind === 'value' ? staleTtl(policy, ttl) : 0;
      // The other processes that wait for it must still find it.
      const grace = Math.max(stale, expiresBy < loadedAt + WAITERS_MARGIN ? WAITERS_MARGIN : 0);
      const write = this.pack(stored, grace, facts.keepAtMost);
      entry.envelope = stored;
      return { write, isStored: true, entry };
    } catch (error) {
      return { ...this.passMarker(facts), entry, error };
    }
  }

  /** It keeps its write id, which is the fence of every load that runs under it. */
  passMarker({ loadDuration, passId, writeId, error }: LoadFacts): Built {
    const keepFor = Math.ceil(loadDuration) + PASS_MARGIN;
    const marker = this.envelope('pass', '', [], { loadDuration, writeId: passId ?? writeId });
    // Not through the serializer: its failure may be the reason for the marker.
    const text = formatEnvelope({ ...marker, expiresAt: marker.loadedAt + keepFor });
    return { write: { text, keepFor }, isStored: false, error };
  }

  /** The entry with one more `ttl`, unless that is 0, up to `limit`. Throws if `ttl()` does. */
  extend({ policy, self }: Call, entry: Entry, limit: number): Write | undefined {
    const ttl = evaluate(policy.ttl, self, [entry.open(policy.types).take(false)]);
    if (ttl === 0) return undefined;
    const later = entry.envelope.expiresAt + this.parts.runtime.jittered(ttl, policy.jitter);
    const renewed = { writeId: this.parts.runtime.randomId(), expiresAt: Math.min(later, limit) };
    return this.pack({ ...entry.envelope, ...renewed }, staleTtl(policy, ttl));
  }

  /** It has no expiry yet: a result that is not stored passes none on to the loads around it. */
  private envelope(
    kind: EnvelopeKind,
    payload: string,
    tags: StampedNames,
    { writeId, loadDuration }: Pick<LoadFacts, 'writeId' | 'loadDuration'>,
  ): Envelope {
    const loadedAt = Math.floor(this.parts.store.now());
    const expiresAt = Infinity;
    return { writeId, expired: false, expiresAt, loadedAt, loadDuration, kind, tags, payload };
  }

  private pack(envelope: Envelope, grace: number, atMost = Infinity): Write {
    const left = Math.ceil(envelope.expiresAt - this.parts.store.now());
    const keepFor = Math.max(1, Math.min(left + grace, atMost));
    const text = this.parts.serializer.pack(envelope);
    this.parts.store.checkSize?.(text);
    return { text, keepFor };
  }
}
