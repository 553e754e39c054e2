import { Injectable } from '@nestjs/common';
import { LRUCache } from 'lru-cache';
import { CacheConfigError } from '../errors.js';
import { detach, type Fields, prototypeOf } from '../runtime/objects.js';
import type { CacheType } from './cache-type.js';
import { extraProperty, hidesState } from './hidden-state.js';
import { type Kind, Kinds, LISTED, MAX_DEPTH } from './kinds.js';
import { classFault, libraryAdvice } from './refusal.js';

const MAX_BYTES = 16 * 1024 * 1024;
/** An object takes 2 bytes in a payload and some 60 on the heap, so the size alone bounds little. */
const MAX_OBJECTS = 1_000_000;
/** Past this size, it is worth the time to count the digits of numbers. */
const LARGE = MAX_BYTES / 32;

/** The names that an entry depends on, such as its tags, each with the stamp that its load got. */
export type StampedNames = readonly (readonly [name: string, stamp: string])[];

/**
 * What an entry holds. `empty` is `null` or `undefined`, `not-found` the response of a
 * `NotFoundException`, and `pass` a short-lived note that the last result could not be stored.
 */
export type EnvelopeKind = 'value' | 'empty' | 'not-found' | 'pass';

/** What is stored under a key. Times are epoch milliseconds on Redis's clock. */
export interface Envelope {
  /** Random, and different after each write. */
  readonly writeId: string;
  /** Set by `expire`: the value is stale even to a process whose clock runs a little behind. */
  readonly expired: boolean;
  /** The logical expiry: when the value stops being fresh. */
  readonly expiresAt: number;
  readonly loadedAt: number;
  /** How long the load took, in milliseconds. */
  readonly loadDuration: number;
  readonly kind: EnvelopeKind;
  readonly tags: StampedNames;
  /** The encoded value. */
  readonly payload: string;
}

/**
 * Says what a piece of JSON stands for: a kind (`''` for itself), then a key and a mark for each
 * child that is not plain. Marks travel beside the data, so no text in it can pass for one, and
 * decoding visits only the marked parts.
 */
type Mark = [kind: string, ...children: (string | number | Mark)[]];

/**
 * Turns values and their envelopes into the text that is stored, and back.
 *
 * To compress or encrypt, extend it, override `encode` and `decode`, and pass the class as the
 * `serializer` option. Leave the header that `pack` writes as it is: Redis scripts read it.
 */
@Injectable()
export class EnvelopeSerializer {
  /** Turns a value into a payload. Throws if it could not be restored exactly. */
  encode(value: unknown, types: readonly CacheType[] = []): string {
    const encoder = new Encoder(Kinds.with(types));
    const data = encoder.encode(value);
    return JSON.stringify(encoder.mark ? [data, encoder.mark] : [data]);
  }

  /** Makes a new value from a payload. If it throws, the entry counts as missing. */
  decode(payload: string, types: readonly CacheType[] = []): unknown {
    const parsed: unknown = JSON.parse(payload);
    if (!Array.isArray(parsed) || parsed.length === 0) throw damaged();
    if (parsed.length === 1) return parsed[0];
    return revive(parsed[0], parsed[1] as Mark, Kinds.with(types));
  }

  /** Puts the versioned header before the payload. Throws if the payload is over 16 MiB. */
  pack(envelope: Envelope): string {
    if (Buffer.byteLength(envelope.payload) > MAX_BYTES) throw tooLarge();
    return formatEnvelope(envelope);
  }

  /** Reads the header, and leaves the payload encoded. If it throws, the entry counts as missing. */
  unpack(text: string): Envelope {
    return parseEnvelope(text);
  }
}

// Format 1 is a header line, then the payload:
//
//   cg1|<write id>|<expired: 0 or 1>|<expires at>|<loaded at>|<load duration>|<kind>|<tags as JSON>
//
// Redis scripts read the write id and rewrite the two fields after it. Every later format must
// begin `cg<version>|<write id>|` too, so that releases can replace each other's entries.
const HEADER = /^cg1\|[0-9a-f]{32}\|[01]\|\d+\|\d+\|\d+\|(?:value|empty|not-found|pass)\|/;
const ANY_VERSION = /^cg\d+\|([0-9a-f]+)\|/;
/** Where the fields begin that follow only fields of a fixed width. */
const [WRITE_ID, EXPIRED, EXPIRES_AT] = [4, 37, 39];
const KINDS: Record<string, EnvelopeKind> = { v: 'value', e: 'empty', n: 'not-found', p: 'pass' };
const NO_TAGS: StampedNames = [];

export function isMarkedExpired(text: string): boolean {
  return /^cg1\|[0-9a-f]+\|1\|/.test(text);
}

export function formatEnvelope(envelope: Envelope): string {
  const { writeId, expired, expiresAt, loadedAt, loadDuration, kind, tags, payload } = envelope;
  const times = [expiresAt, loadedAt, loadDuration].map(Math.round).join('|');
  const tagList = tags.length > 0 ? JSON.stringify(tags) : '';
  return `cg1|${writeId}|${Number(expired)}|${times}|${kind}|${tagList}\n${payload}`;
}

export function parseEnvelope(text: string): Envelope {
  const end = text.indexOf('\n');
  if (end < 0 || !HEADER.test(text))
    throw new Error('The entry is damaged, or of an unknown format.');
  // Positions are found by hand, as captures would take as long again.
  const loadedAt = text.indexOf('|', EXPIRES_AT) + 1;
  const loadDuration = text.indexOf('|', loadedAt) + 1;
  const kindAt = text.indexOf('|', loadDuration) + 1;
  const kind = KINDS[text[kindAt]!]!;
  const tags = kindAt + kind.length + 1;
  return {
    writeId: text.slice(WRITE_ID, EXPIRED - 1),
    expired: text[EXPIRED] === '1',
    expiresAt: numberAt(text, EXPIRES_AT, loadedAt - 1),
    loadedAt: numberAt(text, loadedAt, loadDuration - 1),
    loadDuration: numberAt(text, loadDuration, kindAt - 1),
    kind,
    tags: end === tags ? NO_TAGS : parseTags(text.slice(tags, end)),
    payload: text.slice(end + 1),
  };
}

function numberAt(text: string, start: number, end: number): number {
  let number = 0;
  for (let at = start; at < end; at++) number = number * 10 + (text.charCodeAt(at) - 48);
  return number;
}

/** The write id as the Redis scripts read it, of any text at all; `''` if it has none. */
export function writeIdOf(text: string | null | undefined): string {
  return ANY_VERSION.exec(text ?? '')?.[1] ?? '';
}

/** The entries of one method mostly list the same names. They share a list, which a read checks once. */
const recentLists = new LRUCache<string, StampedNames>({
  max: 200,
  maxEntrySize: 2_000,
  sizeCalculation: (_, json) => json.length,
});

function parseTags(json: string): StampedNames {
  const known = recentLists.get(json);
  if (known) return known;
  const tags: unknown = JSON.parse(json);
  const isPair = (pair: unknown): boolean =>
    Array.isArray(pair) && pair.length === 2 && pair.every((part) => typeof part === 'string');
  if (!Array.isArray(tags) || !tags.every(isPair)) throw new Error('The entry has damaged tags.');
  recentLists.set(detach(json), tags as StampedNames);
  return tags as StampedNames;
}

const damaged = (): Error => new Error('The payload is damaged.');
const tooLarge = (what = 'is over 16 MiB'): Error =>
  new CacheConfigError(`The value ${what}. Cache it in smaller parts.`);

function revive(data: unknown, mark: Mark, kinds: Kinds): unknown {
  const parent = data as Fields;
  for (let index = 1; index < mark.length; index += 2) {
    const key = mark[index] as string | number;
    // Own keys only: a damaged mark must not lead into a prototype.
    if (!Object.hasOwn(parent, key)) throw damaged();
    parent[key] = revive(parent[key], mark[index + 1] as Mark, kinds);
  }
  const name = mark[0];
  if (name === '') return data;
  const kind = kinds.ofMark(name);
  if (kind?.items && !Array.isArray(data)) throw damaged();
  if (kind) return kind.restore(data);
  if (name === 'undefined') return undefined;
  if (name === 'number') return Number(data);
  if (name === 'bigint') return BigInt(data as string);
  throw new Error(`The entry holds a ${name.replace(LISTED, '')}, which \`types\` does not list.`);
}

/** Turns one value into JSON data and marks. A part that is JSON data already is not copied. */
class Encoder {
  /** The mark of the value that `encode` last returned. */
  mark: Mark | undefined;
  private readonly ancestors: object[] = [];
  /** The key under which each ancestor holds the next. */
  private readonly path: (string | number | undefined)[] = [];
  /** A lower bound, so that a huge value is refused before it is all walked. */
  private size = 0;
  private objects = 0;

  constructor(private readonly kinds: Kinds) {}

  encode(value: unknown): unknown {
    this.mark = undefined;
    if (typeof value === 'string') {
      this.grow(value.length + 2);
      return value;
    }
    if (typeof value === 'number') {
      this.grow(this.size > LARGE ? String(value).length + 1 : 2);
      if (Object.is(value, -0)) return this.marked('number', '-0');
      return Number.isFinite(value) ? value : this.marked('number', String(value));
    }
    this.grow(2);
    if (typeof value === 'boolean' || value === null) return value;
    if (typeof value === 'object') return this.nested(value as Fields);
    if (typeof value === 'bigint') return this.marked('bigint', this.encode(String(value)));
    if (value === undefined) return this.marked('undefined', null);
    return this.refuse(`a ${typeof value}`, 'Leave it out of the result.');
  }

  private nested(value: Fields): unknown {
    const { ancestors } = this;
    if (ancestors.includes(value)) this.refuse('a cycle', 'Leave the back link out.');
    if (++this.objects > MAX_OBJECTS) throw tooLarge(`holds over ${MAX_OBJECTS} objects`);
    if (ancestors.length === MAX_DEPTH) {
      throw new CacheConfigError(`The value is nested over ${MAX_DEPTH} deep. Flatten it.`);
    }
    const kind = this.kinds.of(value) ?? this.refuse(...classFault(value, this.kinds));
    const count = kind.count?.(value) ?? 0;
    if (this.size + count * (kind.items ? 2 : 4 / 3) > MAX_BYTES) throw tooLarge();
    if (!kind.items && !kind.data) return this.fields(value, kind);
    if (!kind.codec) this.refuseHidden(value, kind);
    if (kind.items) return this.items(value, kind);
    this.size += count;
    return this.marked(kind.mark, kind.data!(value));
  }

  private items(value: Fields, kind: Kind): unknown {
    const depth = this.ancestors.push(value) - 1;
    let mark = kind.mark ? this.newMark(kind.mark) : undefined;
    const data = [...kind.items!(value)];
    for (let index = 0; index < data.length; index++) {
      this.path[depth] = kind.codec ? undefined : index;
      data[index] = this.encode(data[index]);
      if (this.mark) (mark ??= this.newMark('')).push(index, this.mark);
    }
    this.ancestors.pop();
    this.mark = mark;
    return data;
  }

  private fields(value: Fields, kind: Kind): unknown {
    const keys = Object.keys(value);
    // First, as it takes seconds to look through millions of fields.
    for (const key of keys) this.grow(key.length + 3);
    this.refuseHidden(value, kind, keys.length);
    const depth = this.ancestors.push(value) - 1;
    let mark = kind.mark ? this.newMark(kind.mark) : undefined;
    // `JSON.stringify` would call `toJSON`, which a copy of the fields does not have.
    let data = 'toJSON' in value ? { ...value } : value;
    for (const key of keys) {
      this.path[depth] = key;
      const field = data[key];
      const encoded = this.encode(field);
      if (this.mark) (mark ??= this.newMark('')).push(key, this.mark);
      if (encoded === field) continue;
      if (data === value) data = { ...value };
      data[key] = encoded;
    }
    this.ancestors.pop();
    this.mark = mark;
    return data;
  }

  private marked(name: string, data: unknown): unknown {
    this.mark = this.newMark(name);
    return data;
  }

  private newMark(name: string): Mark {
    this.size += name.length + 5;
    return [name];
  }

  private grow(bytes: number): void {
    this.size += bytes;
    if (this.size > MAX_BYTES) throw tooLarge();
  }

  private refuseHidden(value: Fields, kind: Kind, fields?: number): void {
    const extra = extraProperty(value, kind, fields);
    if (kind.listed && (extra ?? hidesState(value))) this.refuse(...classFault(value, this.kinds));
    if (!extra) return;
    const what = /^[AO]/.test(kind.name) ? `an ${kind.name.toLowerCase()}` : `a ${kind.name}`;
    const fix =
      'Return a copy without it, such as `{ ...object }` or `[...array]`. To keep it, make it an enumerable field of an object.';
    this.refuse(`${what} with ${extra}`, fix);
  }

  private refuse(what: string, fix: string): never {
    const { ancestors, kinds } = this;
    // To list an ORM's inner classes one by one leads nowhere, so the advice is about its object.
    const isOfLibrary = (object: object): unknown => {
      const kind = kinds.of(object)!;
      return kind.listed && !kind.codec && libraryAdvice(prototypeOf(object)!);
    };
    const depth = ancestors.findIndex(isOfLibrary);
    if (depth >= 0) [what, fix] = classFault(ancestors[depth]!, kinds);
    const place = this.path
      .slice(0, depth >= 0 ? depth : ancestors.length)
      .filter((key) => key !== undefined)
      .map((key) => (/^[a-z_$][\w$]*$/i.test(`${key}`) ? `.${key}` : `[${JSON.stringify(key)}]`));
    throw new CacheConfigError(`Cannot store ${what} at value${place.join('')}. ${fix}`);
  }
}
