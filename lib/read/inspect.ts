import { type Envelope, EnvelopeSerializer } from '../values/envelope.serializer.js';
import { CacheUnavailableError } from '../errors.js';
import { readAll, type Store } from '../store/store.interface.js';
import type { Policy } from '../options/policy.js';
import { isTagName } from '../runtime/store-name.js';
import { isLeadingName } from '../validity/eviction-set.js';
import { evictedName } from '../validity/fence.js';
import { Entry } from './entry.js';
import { expiryOf, isFresh } from './freshness.js';

const LOOK = {
  mode: 'look',
  seen: '',
  process: '',
  tokenPrefix: '',
  lease: 0,
  awaited: [],
} as const;
const NO_ANSWER = 'Redis did not say what it holds for the key.';

/** What the cache holds under a key, but never the value. Times are in milliseconds. */
export interface CacheInspection {
  /**
   * - `fresh`: a value within its `ttl`.
   * - `stale`: a value past its `ttl`, or marked by `expire`.
   * - `empty`: `null`, `undefined` or a `NotFoundException`, within its `emptyTtl`.
   * - `evicted`: an entry that depends on something that has been evicted, such as a tag.
   * - `missing`: nothing that a call could use.
   */
  state: 'fresh' | 'stale' | 'empty' | 'evicted' | 'missing';
  /** Whether a load of the key is running, in any process. */
  loading: boolean;
  /** The time since the entry was loaded or set. */
  age?: number;
  /** How much longer it is fresh, or `0`. */
  freshFor?: number;
  /** Its size in the store, with its header. */
  bytes?: number;
  /** How long its load took. */
  loadDuration?: number;
  tags?: string[];
  /** What else its load read, if anything: the keys of other entries, and tables and rows. */
  dependsOn?: string[];
  /** In the state `evicted`: the tag, or else the key, arguments, table or row, that was evicted. */
  evictedBy?: string;
  /** The `version` of the policy that stored it, if that has one. */
  version?: string;
}

/**
 * Describes the entry that has this store name. It only reads, and rejects if the store cannot say.
 * `policy` may shorten the entry's life.
 */
export async function inspect(
  store: Store,
  name: string,
  serializer = new EnvelopeSerializer(),
  policy?: Policy,
): Promise<CacheInspection> {
  await store.open();
  // In this order, a load that ends in between shows as running or as its entry, never as neither.
  const [claim] = await store.loads.claim([{ ...LOOK, id: name }]);
  if (claim?.status !== 'free') throw new CacheUnavailableError(NO_ANSWER);
  const loading = claim.running.length > 0;
  const [text] = await read(store, [name], []);
  const stored = text ? envelopeIn(text, serializer) : undefined;
  if (!text || !stored) return { state: 'missing', loading };
  const envelope = policy ? { ...stored, expiresAt: expiryOf(stored, policy) } : stored;

  const { stamps, version } = new Entry(envelope, serializer);
  const names = stamps.map(([each]) => each);
  const current = new Map((await read(store, [], names)).map((stamp, at) => [names[at]!, stamp]));
  const gone = evictedName(stamps, current);
  const isEvicted = gone !== undefined;
  const others = names.filter((each) => !isTagName(each) && !isLeadingName(each));
  const now = store.now();
  return {
    state: isEvicted ? 'evicted' : stateOf(envelope, now),
    loading,
    age: Math.max(0, Math.round(now - envelope.loadedAt)),
    freshFor: !isEvicted && isFresh(envelope, now) ? Math.ceil(envelope.expiresAt - now) : 0,
    bytes: Buffer.byteLength(text),
    loadDuration: envelope.loadDuration,
    tags: names.filter(isTagName),
    ...(others.length > 0 && { dependsOn: others.map((other) => other.slice(1)) }),
    ...(isEvicted && { evictedBy: isTagName(gone) ? gone : gone.slice(1) }),
    ...(version !== undefined && { version }),
  };
}

/** An empty result is never served past its time. */
function stateOf(envelope: Envelope, now: number): CacheInspection['state'] {
  if (envelope.kind === 'value') return isFresh(envelope, now) ? 'fresh' : 'stale';
  return isFresh(envelope, now) ? 'empty' : 'missing';
}

/** A pass marker, a text that is no envelope and one that no load made are misses for every call. */
function envelopeIn(text: string, serializer: EnvelopeSerializer): Envelope | undefined {
  try {
    const envelope = serializer.unpack(text);
    return envelope.kind === 'pass' || envelope.loadedAt === 0 ? undefined : envelope;
  } catch {
    return undefined;
  }
}

async function read(store: Store, ids: string[], names: string[]): Promise<(string | null)[]> {
  const texts = await readAll(store, ids, names);
  if (texts.every((text) => text !== undefined)) return texts;
  throw new CacheUnavailableError(NO_ANSWER);
}
