import { writeIdOf } from '../values/envelope.js';
import type { EnvelopeSerializer } from '../values/envelope.serializer.js';
import { acceptsVersion, resultTagsOf } from '../options/policy.js';
import type { Runtime } from '../runtime/runtime.js';
import { readAll, type Store, type Stored } from '../store/store.interface.js';
import type { Telemetry } from '../telemetry/telemetry.js';
import { evictedName, statusOf } from '../validity/stamps.js';
import type { Validity } from '../validity/validity.js';
import type { Call } from './call.js';
import { Entry } from './entry.js';
import { type Freshness, freshnessOf } from './freshness.js';
import type { Asked, LocalCache } from './local-cache.js';

/** What the store held for one key. */
export interface Reading {
  readonly asked: Asked;
  /** When the first reply came, on the fleet's clock: one time for all the calls that share it. */
  readonly at: number;
  /** `pass`: the last result could not be stored. `evicted`: one of the entry's names was. */
  readonly found: 'entry' | 'pass' | 'evicted' | 'nothing' | 'unknown';
  /** The write id of whatever is there, or `''`. */
  readonly writeId: string;
  readonly entry?: Entry;
  /** The name that was evicted. */
  readonly evictedBy?: string;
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
  /** The reads that have not been sent yet, and the names whose stamps to read with them. */
  private requests = new Map<string, Request>();
  private names = new Set<string>();

  constructor(
    private readonly store: Store,
    private readonly local: LocalCache,
    private readonly validity: Validity,
    private readonly serializer: EnvelopeSerializer,
    private readonly runtime: Runtime,
    private readonly telemetry: Telemetry,
  ) {}

  /** Never rejects. */
  read(call: Call): Promise<Reading> {
    const shared = this.requests.get(call.id);
    if (shared) return shared.reading;

    const last = this.local.last(call.id);
    if (last) for (const pair of last.stamps) this.names.add(pair[0]);
    else for (const name of call.names) this.names.add(name);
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
    if (freshness === 'missing' || !this.fits(call, entry)) return 'missing';
    if (found === 'entry') this.local.keep(call, entry, asked);
    // A refresh that took a stale value would renew nothing, and no caller waits for it.
    return freshness === 'stale' && call.outer?.isBackground ? 'stale-if-error' : freshness;
  }

  /** Whether a valid entry is one that the call's policy could have stored, and may be served now. */
  fits(call: Call, entry: Entry): boolean {
    return (
      entry.has(call.required) &&
      this.opens(call, entry) &&
      hasResultTags(call, entry) &&
      !this.validity.objectsTo(entry)
    );
  }

  /** Whether the entry has the call's version, and decodes with its types. */
  opens(call: Call, entry: Entry): boolean {
    const { types, immutable } = call.policy;
    if (!acceptsVersion(call.policy, entry.version)) return false;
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
    const names = [...this.names];
    this.requests = new Map();
    if (names.length > 0) this.names = new Set();

    const asked = { moment: this.runtime.moment(), time: this.runtime.now() };
    const stamps = new Map<string, Stored>();
    /** Those that wait for stamps, and ids of batches, whose misses must come together. */
    const deferred: [Request, Reading][] = [];
    let left = names.length + ids.length;
    let at: number | undefined;
    this.store.read(names, ids, (index, text) => {
      if (index < names.length) {
        stamps.set(names[index]!, text);
      } else {
        const request = requests[index - names.length]!;
        const reading = this.toReading(request, text, asked, (at ??= this.store.now()));
        const isAnswered = !request.call.target.batch && this.answer(request, reading, stamps);
        if (!isAnswered) deferred.push([request, reading]);
      }
      if (--left === 0 && deferred.length > 0) void this.answerDeferred(deferred, stamps);
    });
    // The process would only wait now, and most entries come back unchanged.
    if (!this.store.isDegraded) for (const { last } of requests) last?.opened.copyAhead();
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

  /** Names that only the entry could tell cost a round trip, the first time. */
  private async answerDeferred(
    deferred: [Request, Reading][],
    stamps: Map<string, Stored>,
  ): Promise<void> {
    const later = deferred.filter(([request, reading]) => !this.answer(request, reading, stamps));
    if (later.length === 0) return;
    const listed = new Set(later.flatMap(([, { entry }]) => [...entry!.names]));
    const names = [...listed].filter((name) => !stamps.has(name));
    const texts = await readAll(this.store, [], names);
    names.forEach((name, index) => stamps.set(name, texts[index]));
    for (const [request, reading] of later) this.answer(request, reading, stamps);
  }

  /** Whether it could: it cannot while a stamp of the entry has not been read. */
  private answer(request: Request, read: Reading, stamps: Map<string, Stored>): boolean {
    const { call, last, resolve } = request;
    const listed = read.entry?.stamps;
    const status = listed?.length ? statusOf(listed, (name) => stamps.get(name)) : 'held';
    if (status === 'unreachable' && listed!.some(([name]) => !stamps.has(name))) return false;

    let reading = read;
    if (status === 'fenced')
      reading = {
        ...read,
        found: 'evicted',
        evictedBy: evictedName(listed!, (name) => stamps.get(name)),
      };
    else if (status === 'unreachable') reading = { ...read, found: 'unknown', entry: undefined };
    const isSame = reading.found === 'entry' && reading.entry === last;
    if (last && !isSame && reading.found !== 'unknown') this.local.drop(call.id);
    resolve(reading);
    return true;
  }
}

/** An entry may be from before the method had these `resultTags`. */
function hasResultTags(call: Call, entry: Entry): boolean {
  const { resultTags, types, immutable } = call.policy;
  if (!resultTags || entry.hasTagsOf === resultTags || entry.envelope.kind !== 'value') return true;
  try {
    if (!entry.has(resultTagsOf(call, entry.open(types).take(immutable)))) return false;
  } catch {
    // The load reports it.
    return false;
  }
  entry.hasTagsOf = resultTags;
  return true;
}
