import { Injectable } from '@nestjs/common';
import { performance } from 'node:perf_hooks';
import { writeIdOf } from '../../envelope/envelope-format.js';
import { type Moment, Sequence } from '../../runtime/sequence.js';
import { type Lookup, Store } from '../../store/store.interface.js';
import { Telemetry } from '../../telemetry/telemetry.js';
import type { Call } from '../call.js';
import type { Entry } from '../entry.js';
import { Unpacker } from './unpacker.js';

/** When a command was sent: in the order of events, and on the monotonic clock. */
export interface Asked {
  readonly moment: Moment;
  readonly time: number;
}

/** What the store held for one key. */
export interface Reading {
  readonly asked: Asked;
  /** When the reply came, on the fleet's clock: one time for all the calls that share it. */
  readonly at: number;
  /** The write id of whatever is there, `''` for nothing, or `undefined` if the store did not say. */
  readonly seen: string | undefined;
  /** What is there, unless it is damaged or one of its tags was evicted. */
  readonly entry?: Entry;
  /** Whether a pass marker is there: the last result could not be stored. */
  readonly passing?: boolean;
}

interface Request {
  readonly call: Call;
  readonly reading: Promise<Reading>;
  readonly resolve: (reading: Reading) => void;
}

interface Batch {
  readonly requests: Map<string, Request>;
  tags: Set<string> | undefined;
}

/**
 * Reads entries. Calls of one tick share one read of each key, and all the keys share one batch.
 * A batch is closed before it is sent, so no call is answered by a read that is older than it.
 */
@Injectable()
export class Reader {
  /** The reads that have not been sent yet. */
  private batch: Batch | undefined;

  constructor(
    private readonly store: Store,
    private readonly unpacker: Unpacker,
    private readonly sequence: Sequence,
    private readonly telemetry: Telemetry,
  ) {}

  /** Never rejects. */
  read(call: Call): Promise<Reading> {
    const batch = this.batch ?? this.begin();
    if (call.tags.length > 0) for (const tag of call.tags) (batch.tags ??= new Set()).add(tag);
    const shared = batch.requests.get(call.id);
    if (shared) return shared.reading;

    let resolve!: Request['resolve'];
    const reading = new Promise<Reading>((settle) => (resolve = settle));
    batch.requests.set(call.id, { call, reading, resolve });
    return reading;
  }

  private begin(): Batch {
    setImmediate(this.send);
    return (this.batch = { requests: new Map(), tags: undefined });
  }

  private readonly send = (): void => {
    const { requests, tags: named } = this.batch!;
    this.batch = undefined;

    const tags = named ? [...named] : [];
    const asked = { moment: this.sequence.next(), time: performance.now() };
    const lookups = this.store.read([...requests.keys()], tags);
    const tokens = named && new Map(tags.map((tag, at) => [tag, lookups[requests.size + at]!]));
    let index = 0;
    for (const request of requests.values()) {
      void lookups[index++]!.then((text) => {
        const reading = this.open(text, asked, request);
        if (!reading.entry?.envelope.tags.length) return request.resolve(reading);
        return this.checkTags(reading, reading.entry, tokens).then(request.resolve);
      });
    }
  };

  private open(text: Awaited<Lookup>, asked: Asked, request: Request): Reading {
    const at = this.store.now();
    if (typeof text !== 'string') return { asked, at, seen: text === null ? '' : undefined };
    try {
      const entry = this.unpacker.unpack(request.call, text);
      const { kind, writeId: seen } = entry.envelope;
      return kind === 'pass' ? { asked, at, seen, passing: true } : { asked, at, seen, entry };
    } catch (error) {
      this.telemetry.error('decode', error, request.call);
      return { asked, at, seen: writeIdOf(text) };
    }
  }

  /** The envelope's tags are the authority. One that no caller named costs a second round trip. */
  private async checkTags(
    reading: Reading,
    { envelope: { tags } }: Entry,
    known: Map<string, Lookup> | undefined,
  ): Promise<Reading> {
    const lookUp = (tag: string): Lookup => known?.get(tag) ?? this.store.read([], [tag])[0]!;
    const tokens = await Promise.all(tags.map(([tag]) => lookUp(tag)));
    if (tags.every(([, token], index) => token === tokens[index])) return reading;
    return {
      asked: reading.asked,
      at: reading.at,
      seen: tokens.includes(undefined) ? undefined : reading.seen,
    };
  }
}
