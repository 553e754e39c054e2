import { writeIdOf } from '../values/envelope-format.js';
import type { EnvelopeSerializer } from '../values/envelope.serializer.js';
import type { Runtime } from '../runtime/runtime.js';
import { readAll, type Store, type Stored } from '../store/store.interface.js';
import type { Telemetry } from '../telemetry/telemetry.js';
import type { Call } from './call.js';
import { Entry } from './entry.js';
import { type Freshness, freshnessOf } from './freshness.js';
import type { Asked, LocalCache } from './local-cache.js';

/** What the store held for one key. */
export interface Reading {
  readonly asked: Asked;
  /** When the first reply came, on the fleet's clock: one time for all the calls that share it. */
  readonly at: number;
  /** `pass`: the last result could not be stored. `evicted`: one of the entry's tags was. */
  readonly found: 'entry' | 'pass' | 'evicted' | 'nothing' | 'unknown';
  /** The write id of whatever is there, or `''`. */
  readonly writeId: string;
  readonly entry?: Entry;
}

interface Request {
  readonly call: Call;
  /** The entry as this process last saw it. */
  readonly last: Entry | undefined;
  readonly reading: Promise<Reading>;
  readonly resolve: (reading: Reading) => void;
}

/**
 * Reads entries. Calls of one tick share one read of each key, and all the keys share one batch.
 * A batch is closed before it is sent, so no call is answered by a read that is older than it.
 */
export class Reader {
  /** The reads that have not been sent yet, and the tags to read with them. */
  private requests = new Map<string, Request>();
  private tags = new Set<string>();

  constructor(
    private readonly store: Store,
    private readonly local: LocalCache,
    private readonly serializer: EnvelopeSerializer,
    private readonly runtime: Runtime,
    private readonly telemetry: Telemetry,
  ) {}

  /** Never rejects. */
  read(call: Call): Promise<Reading> {
    if (call.tags.length > 0) for (const tag of call.tags) this.tags.add(tag);
    const shared = this.requests.get(call.id);
    if (shared) return shared.reading;

    const last = this.local.last(call.id);
    if (last && last.tags.length > call.tags.length) {
      for (const [tag] of last.tags) this.tags.add(tag);
    }
    let resolve!: Request['resolve'];
    const reading = new Promise<Reading>((settle) => (resolve = settle));
    this.requests.set(call.id, { call, last, reading, resolve });
    if (this.requests.size === 1) this.runtime.soon(this.send);
    return reading;
  }

  /** What a call may do with a reading. An entry that it can use is offered to the local cache. */
  judge(call: Call, { entry, found, asked, at }: Reading): Freshness {
    if (!entry || found === 'evicted') return 'missing';
    const freshness = freshnessOf(entry.envelope, call.policy, at);
    if (freshness === 'missing' || !entry.hasTags(call.tags) || !this.opens(call, entry)) {
      return 'missing';
    }
    if (found === 'entry') this.local.keep(call, entry, asked);
    return freshness;
  }

  /** Whether the entry has the call's version, and decodes with its types. */
  opens(call: Call, entry: Entry): boolean {
    const { version, types, immutable } = call.policy;
    if (entry.version !== version) return false;
    try {
      entry.open(types).prepare(immutable);
      return true;
    } catch (error) {
      this.telemetry.error('decode', error, call);
      return false;
    }
  }

  /** Nothing if the text is no envelope. */
  unpack(call: Call, text: string): Entry | undefined {
    try {
      return new Entry(this.serializer.unpack(text), this.serializer, text);
    } catch (error) {
      this.telemetry.error('decode', error, call);
      return undefined;
    }
  }

  private readonly send = (): void => {
    const [ids, requests] = [[...this.requests.keys()], [...this.requests.values()]];
    const tags = [...this.tags];
    this.requests = new Map();
    if (tags.length > 0) this.tags = new Set();

    const asked = { moment: this.runtime.moment(), time: this.runtime.now() };
    const tokens = new Map<string, Stored>();
    /** Those that wait for the tags' tokens, and ids of batches, whose misses must come together. */
    const deferred: [Request, Reading][] = [];
    let left = ids.length + tags.length;
    let at: number | undefined;
    this.store.read(ids, tags, (index, text) => {
      const request = requests[index];
      if (request) {
        const reading = this.toReading(request, text, asked, (at ??= this.store.now()));
        const isReady = !request.call.target.batch && !reading.entry?.tags.length;
        if (isReady) this.answer(request, reading);
        else deferred.push([request, reading]);
      } else {
        tokens.set(tags[index - ids.length]!, text);
      }
      if (--left === 0 && deferred.length > 0) this.checkTags(deferred, tokens);
    });
  };

  private toReading({ call, last }: Request, text: Stored, asked: Asked, at: number): Reading {
    if (typeof text !== 'string') {
      return { asked, at, found: text === null ? 'nothing' : 'unknown', writeId: '' };
    }
    const entry = last?.text === text ? last : this.unpack(call, text);
    if (!entry) return { asked, at, found: 'nothing', writeId: writeIdOf(text) };
    const { kind, writeId } = entry.envelope;
    if (kind === 'pass') return { asked, at, found: 'pass', writeId };
    return { asked, at, found: 'entry', writeId, entry };
  }

  /** The envelope's tags are the authority. Those that were not read with it cost a round trip. */
  private checkTags(readings: [Request, Reading][], tokens: Map<string, Stored>): void {
    const unread = new Set<string>();
    const later = readings.filter(([request, reading]) => {
      let isComplete = true;
      for (const [tag] of reading.entry?.tags ?? []) {
        if (!tokens.has(tag)) isComplete = !unread.add(tag);
      }
      if (isComplete) this.answer(request, withTokens(reading, tokens));
      return !isComplete;
    });
    if (later.length === 0) return;
    const tags = [...unread];
    void readAll(this.store, [], tags).then((texts) => {
      tags.forEach((tag, index) => tokens.set(tag, texts[index]));
      this.checkTags(later, tokens);
    });
  }

  private answer({ call, last, resolve }: Request, reading: Reading): void {
    const isSame = reading.found === 'entry' && reading.entry === last;
    if (last && !isSame && reading.found !== 'unknown') this.local.drop(call.id);
    resolve(reading);
  }
}

function withTokens(reading: Reading, tokens: Map<string, Stored>): Reading {
  let result = reading;
  for (const [tag, token] of reading.entry?.tags ?? []) {
    const current = tokens.get(tag);
    if (current === undefined) result = { ...reading, found: 'unknown', entry: undefined };
    else if (current !== token) return { ...reading, found: 'evicted' };
  }
  return result;
}
