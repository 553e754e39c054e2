import { CacheConfigError } from '../errors.js';
import { isNotFound } from '../options/answers.js';
import { MAX_NAMES, resultTagsOf } from '../options/policy.js';
import type { LoadResult } from '../origin/run.js';
import type { Call } from '../read/call.js';
import { unstamped } from '../validity/stamps.js';
import type { StampedNames } from '../values/envelope.js';
import { isReadOnce, readOnceError } from '../values/refusal.js';
import { type Built, kindOf, type LoadFacts } from './entry-builder.js';
import type { Permit } from './load.js';
import type { FlightParts } from './parts.js';

const CHANGED_KEY =
  'An argument was changed while its load ran, so the result may not be that of its key. ' +
  'Give each call an object of its own, and do not change it.';
const TOO_MANY =
  `It depends on more than ${MAX_NAMES} tags, entries or rows. ` +
  'Use broader tags, or call uncached code inside it.';

/** The names that a load has found, besides those that were known before it. */
export interface Found {
  readonly names: readonly string[];
  /** Why the result must not be stored. Its names may then be incomplete. */
  readonly error?: unknown;
}

export function namesFound(call: Call, result: LoadResult, known: StampedNames): Found {
  const { sources } = result;
  if (result.status === 'failure' || !sources) return { names: [] };
  const names = new Set(sources.names);
  let error: unknown = sources.refusal;
  try {
    const isShared = result.status === 'value' && result.value !== call.target.unshared;
    const tags = isShared ? resultTagsOf(call, result.value) : [];
    for (const tag of tags) names.add(tag);
  } catch (thrown) {
    error = thrown;
  }
  for (const [name] of known) names.delete(name);
  if (call.required.length + names.size > MAX_NAMES) error ??= new CacheConfigError(TOO_MANY);
  return { names: [...names], error };
}

/** What to store of a load's result. Of errors, only a single load's `NotFoundException` is stored. */
export function buildResult(
  parts: FlightParts,
  call: Call,
  permit: Permit,
  result: LoadResult,
  found: Found,
): Built | undefined {
  if (result.status === 'failure') return undefined;
  const { builder, runtime, telemetry } = parts;
  const { fence, passId } = permit;
  const isStamped = fence && found.error === undefined;
  const facts: LoadFacts = {
    writeId: fence?.hold.token ?? runtime.randomId(),
    stamps: isStamped ? fence.names : unstamped([...call.names, ...found.names]),
    loadDuration: result.duration,
    passId,
    error: found.error,
    ...limitsOf(parts, permit, result),
  };

  let built: Built | undefined;
  if (result.hasChangedKey) {
    built = builder.passMarker({ ...facts, error: new CacheConfigError(CHANGED_KEY) });
  } else if (result.status === 'value') {
    built = builder.build(call, kindOf(result.value), result.value, facts);
    if (!built.entry && isReadOnce(result.value)) built = { ...built, error: readOnceError() };
  } else if (isNotFound(result.error) && !call.target.batch) {
    built = builder.build(call, 'not-found', result.error.getResponse(), facts);
    // A load around this one may catch the error.
    if (built.isStored) result.sources?.expireBy(built.entry!.envelope.expiresAt);
  }
  // The loads around this one would take these names from its entry.
  if (!built?.entry) result.sources?.add(found.names);
  if (built?.error !== undefined) telemetry.error('encode', built.error, call);
  return built;
}

/** An entry is fresh no longer than what it was built from. */
function limitsOf(
  { store }: FlightParts,
  { fence, replacesEntry }: Permit,
  { sources, duration }: LoadResult,
): Pick<LoadFacts, 'expiresBy' | 'keepAtMost'> {
  if (sources?.isDegraded) return { expiresBy: 0, keepAtMost: fence?.lifeInDoubt };
  // What a slow load read may have expired since. It must not have to run again and again.
  const soonest = Math.floor(store.now() + duration);
  const expiresBy = Math.max(sources?.expiresAt ?? Infinity, soonest);
  if (!fence?.isUnsettled) return { expiresBy };
  // It must not be served as stale later, unless the old value was being served as stale anyway.
  return {
    expiresBy: Math.min(expiresBy, Math.floor(store.now()) + fence.lifeInDoubt),
    keepAtMost: replacesEntry ? Infinity : fence.lifeInDoubt,
  };
}
