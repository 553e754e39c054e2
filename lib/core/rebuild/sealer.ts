import { Injectable, NotFoundException } from '@nestjs/common';
import { formatEnvelope } from '../../envelope/envelope-format.js';
import type { Envelope, EnvelopeKind, TagTokens } from '../../envelope/envelope.js';
import { EnvelopeSerializer } from '../../envelope/envelope.serializer.js';
import { evaluate } from '../../options/parsers.js';
import { isObject, prototypeOf } from '../../runtime/objects.js';
import { jittered, randomId } from '../../runtime/random.js';
import { Store, type Write } from '../../store/store.interface.js';
import { Telemetry } from '../../telemetry/telemetry.js';
import type { Call } from '../call.js';
import { Entry } from '../entry.js';
import { staleTtl } from '../strategy.js';
import type { Result } from './outcome.js';

/** A pass marker lasts this much longer than the load did, so that the next load can renew it. */
const PASS_MARGIN = 2_000;

/** A result, ready for the store. */
export interface Sealed {
  /** The entry, or a pass marker if it is not to be stored. */
  readonly write: Write;
  readonly isStored: boolean;
  /** What callers take their copies from. There is none if the value cannot be encoded. */
  readonly entry?: Entry;
  /** Why it is not stored, unless its `ttl` is 0. */
  readonly error?: unknown;
}

interface Origin {
  readonly tags: TagTokens;
  readonly loadDuration: number;
  /** The write id of the pass marker that the load ran under. */
  readonly pass?: string;
}

/** A subclass would come back as its base class, so only the class itself counts. */
export function isNotFound(error: unknown): error is NotFoundException {
  return isObject(error) && prototypeOf(error) === NotFoundException.prototype;
}

/** Puts results in envelopes, and decides how long each lives. */
@Injectable()
export class Sealer {
  constructor(
    private readonly store: Store,
    private readonly serializer: EnvelopeSerializer,
    private readonly telemetry: Telemetry,
  ) {}

  sealValue(call: Call, value: unknown, origin: Origin): Sealed {
    return this.seal(
      call,
      value === null || value === undefined ? 'empty' : 'value',
      value,
      origin,
    );
  }

  /** Of errors, only a `NotFoundException` is stored. */
  sealResult(call: Call, result: Result, origin: Origin): Sealed | undefined {
    if (result.status === 'value') return this.sealValue(call, result.value, origin);
    if (!isNotFound(result.error)) return undefined;
    return this.seal(call, 'not-found', result.error.getResponse(), origin);
  }

  /** The entry with one more `ttl`, unless that is 0, up to `limit`. Throws if `ttl()` does. */
  extend({ policy, self }: Call, entry: Entry, limit: number): Write | undefined {
    const ttl = evaluate(policy.ttl, self, [entry.open(policy.types).take(false)]);
    if (ttl === 0) return undefined;
    const expiresAt = Math.min(entry.envelope.expiresAt + jittered(ttl, policy.jitter), limit);
    const envelope = { ...entry.envelope, writeId: randomId(), expiresAt };
    return this.pack(envelope, staleTtl(policy, ttl));
  }

  private seal(call: Call, kind: EnvelopeKind, value: unknown, origin: Origin): Sealed {
    const { policy, self } = call;
    let entry: Entry | undefined;
    let ttl = 0;
    try {
      const payload = this.serializer.encode(value, policy.types);
      try {
        ttl = kind === 'value' ? evaluate(policy.ttl, self, [value]) : policy.emptyTtl;
      } finally {
        // Callers get a copy each even if the `ttl` function throws.
        entry = this.open(call, this.envelope(kind, payload, jittered(ttl, policy.jitter), origin));
      }
      if (ttl === 0) return { write: this.passMarker(origin), isStored: false, entry };
      const write = this.pack(entry.envelope, kind === 'value' ? staleTtl(policy, ttl) : 0);
      return { write, isStored: true, entry };
    } catch (error) {
      this.telemetry.error('encode', error, call);
      return { write: this.passMarker(origin), isStored: false, entry, error };
    }
  }

  /** Throws if it cannot be decoded: that must not be left for the fleet to trip over. */
  private open({ policy }: Call, envelope: Envelope): Entry {
    const entry = new Entry(envelope, this.serializer);
    entry.open(policy.types);
    return entry;
  }

  /** It keeps its write id, which is the fence of every load that runs under it. */
  private passMarker({ loadDuration, pass }: Origin): Write {
    const keepFor = Math.ceil(loadDuration) + PASS_MARGIN;
    const marker = this.envelope('pass', '', keepFor, { tags: [], loadDuration });
    // Not through the serializer: its failure may be the reason for the marker.
    return { text: formatEnvelope({ ...marker, writeId: pass ?? marker.writeId }), keepFor };
  }

  private envelope(kind: EnvelopeKind, payload: string, life: number, origin: Origin): Envelope {
    const { tags, loadDuration } = origin;
    const loadedAt = Math.floor(this.store.now());
    const expiresAt = loadedAt + life;
    return {
      writeId: randomId(),
      expired: false,
      expiresAt,
      loadedAt,
      loadDuration,
      kind,
      tags,
      payload,
    };
  }

  private pack(envelope: Envelope, grace: number): Write {
    const keepFor = Math.max(1, Math.ceil(envelope.expiresAt - this.store.now()) + grace);
    const text = this.serializer.pack(envelope);
    this.store.checkSize?.(text);
    return { text, keepFor };
  }
}
