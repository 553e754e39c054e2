import { acceptsVersion, resultTagsOf } from '../options/policy.js';
import type { Asked } from '../runtime/runtime.js';
import { readAll, type Stored } from '../store/store.interface.js';
import { evictedName } from '../validity/fence.js';
import type { Environment, Validity } from '../validity/validity.js';
import { type StampedNames, writeIdOf } from '../values/envelope.serializer.js';
import type { Call } from './call.js';
import { Entry } from './entry.js';
import { type Freshness, freshnessOf } from './freshness.js';
import type { LocalCache } from './local-cache.js';

export interface ReadParts extends Environment {
  readonly validity: Validity;
  readonly local: LocalCache;
}

/** What the store held for one key. */
export interface Reading {
  readonly asked: Asked;
  /** When the first reply came, on the fleet's clock: one time for all the calls that share it. */
  readonly at: number;
  /** `pass`: the last result could not be stored. `evicted`: the name `evictedBy` was. */
  readonly found: 'entry' | 'pass' | 'evicted' | 'nothing' | 'unknown';
  /** The write id of whatever is there, or `''`. */
  readonly writeId: string;
  readonly entry?: Entry;
  readonly evictedBy?: string;
}

/** For background work on an entry. It is older than any read, which a flight will prefer. */
export function readingOf(entry: Entry): Reading {
  const { writeId } = entry.envelope;
  return { asked: { moment: 0, time: 0 }, at: 0, found: 'entry', writeId, entry };
}

interface Request {
  readonly call: Call;
  /** The entry as this process last saw it. */
  readonly last: Entry | undefined;
  readonly reading: Promise<Reading>;
  readonly resolve: (reading: Reading) => void;
}

/** The stamps that one read has brought, and the last list of names that agreed with them. */
type Stamps = Map<string, Stored> & { held?: StampedNames };

/**
 * Reads entries. Calls of one tick share one read of each key, and all the keys share one batch.
 * A batch is closed before it is sent, so no call is answered by a read that is older than it.
 */
export class Reader {
  /** The reads that have not been sent yet. */
  private requests = new Map<string, Request>();

  constructor(private readonly parts: ReadParts) {}

  /** Never rejects. */
  read(call: Call): Promise<Reading> {
    const shared = this.requests.get(call.id);
    if (shared) return shared.reading;
    let resolve!: Request['resolve'];
    const reading = new Promise<Reading>((settle) => (resolve = settle));
    this.requests.set(call.id, { call, last: this.parts.local.last(call.id), reading, resolve });
    if (this.requests.size === 1) this.parts.runtime.soon(this.send);
    return reading;
  }

  /** What a call may do with a reading. An entry that it can use is offered to the local cache. */
  judge(call: Call, { entry, found, asked, at }: Reading): Freshness {
    if (!entry || found === 'evicted') return 'missing';
    const freshness = freshnessOf(entry.envelope, call.policy, at);
    if (freshness === 'missing' || !this.fits(call, entry)) return 'missing';
    if (found === 'entry') this.parts.local.keep(call, entry, asked);
    // A refresh that took a stale value would renew nothing, and no caller waits for it.
    return freshness === 'stale' && call.outer?.isBackground ? 'stale-if-error' : freshness;
  }

  /** Whether a valid entry is one that the call's policy could have stored, and may be served now. */
  fits(call: Call, entry: Entry): boolean {
    const isOwn = entry.has(call.required) && this.opens(call, entry) && hasResultTags(call, entry);
    return isOwn && !this.parts.validity.follower?.objectsTo(entry);
  }

  /** Whether the entry has the call's version, and decodes with its types. */
  opens(call: Call, entry: Entry): boolean {
    if (!acceptsVersion(call.policy, entry.version)) return false;
    try {
      entry.open(call.policy.types).prepare(call.policy.immutable);
      return true;
    } catch (error) {
      this.parts.telemetry.error('decode', error, call);
      return false;
    }
  }

  /** Nothing if the text is no envelope. */
  unpack(call: Call, text: string): Entry | undefined {
    const { serializer, telemetry } = this.parts;
    try {
      return new Entry(serializer.unpack(text), serializer, text);
    } catch (error) {
      telemetry.error('decode', error, call);
      return undefined;
    }
  }

  private readonly send = (): void => {
    const { store, runtime } = this.parts;
    const [ids, requests] = [[...this.requests.keys()], [...this.requests.values()]];
    this.requests = new Map();
    const stamps: Stamps = new Map();
    let listed: StampedNames | undefined;
    for (const { call, last } of requests) {
      if (!last) for (const name of call.names) stamps.set(name, undefined);
      else if (last.envelope.tags !== listed)
        for (const [name] of last.stamps) stamps.set(name, undefined);
      listed = last?.envelope.tags;
    }
    const [names, asked] = [[...stamps.keys()], runtime.ask()];
    stamps.clear();

    /** Those that wait for stamps, and ids of batches, whose misses must come together. */
    const deferred: [Request, Reading][] = [];
    let left = names.length + ids.length;
    let at: number | undefined;
    store.read(names, ids, (index, text) => {
      if (index < names.length) {
        stamps.set(names[index]!, text);
      } else {
        const request = requests[index - names.length]!;
        const reading = this.toReading(request, text, asked, (at ??= store.now()));
        const isAnswered = !request.call.target.batch && this.answer(request, reading, stamps);
        if (!isAnswered) deferred.push([request, reading]);
      }
      if (--left === 0 && deferred.length > 0) void this.answerDeferred(deferred, stamps);
    });
    // The process would only wait now, and most entries come back unchanged.
    if (!store.isDegraded) for (const { last } of requests) last?.opened.copyAhead();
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
  private async answerDeferred(deferred: [Request, Reading][], stamps: Stamps): Promise<void> {
    const later = deferred.filter(([request, reading]) => !this.answer(request, reading, stamps));
    if (later.length === 0) return;
    const listed = new Set(later.flatMap(([, { entry }]) => [...entry!.names]));
    const names = [...listed].filter((name) => !stamps.has(name));
    const texts = await readAll(this.parts.store, [], names);
    names.forEach((name, index) => stamps.set(name, texts[index]));
    for (const [request, reading] of later) this.answer(request, reading, stamps);
  }

  /** Whether it could: it cannot while a stamp of the entry has not been read. */
  private answer({ call, last, resolve }: Request, reading: Reading, stamps: Stamps): boolean {
    const { entry } = reading;
    if (entry && entry.envelope.tags !== stamps.held) {
      const listed = entry.stamps;
      const evictedBy = evictedName(listed, stamps);
      if (evictedBy !== undefined) reading = { ...reading, found: 'evicted', evictedBy };
      else if (listed.every((pair) => stamps.get(pair[0]) !== undefined))
        stamps.held = entry.envelope.tags;
      else if (listed.some(([name]) => !stamps.has(name))) return false;
      else reading = { ...reading, found: 'unknown', entry: undefined };
    }
    const isSame = reading.found === 'entry' && entry === last;
    if (last && !isSame && reading.found !== 'unknown') this.parts.local.drop(call.id);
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
