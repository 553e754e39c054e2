import { detach } from '../runtime/objects.js';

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

/** The entries of one method mostly list the same names, and then share one list. */
let last = { json: '', tags: NO_TAGS };

function parseTags(json: string): StampedNames {
  if (json === last.json) return last.tags;
  const tags: unknown = JSON.parse(json);
  const isPair = (pair: unknown): boolean =>
    Array.isArray(pair) && pair.length === 2 && pair.every((part) => typeof part === 'string');
  if (!Array.isArray(tags) || !tags.every(isPair)) throw new Error('The entry has damaged tags.');
  last = { json: detach(json), tags: tags as StampedNames };
  return last.tags;
}
