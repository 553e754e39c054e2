import type { Envelope } from '../values/envelope.serializer.js';
import type { Policy } from '../options/policy.js';

// Every decision about time, as pure functions of an envelope, a policy and the fleet's clock.

const MIN_STALE_TTL = 60_000;

/**
 * `fresh`: serve it. `stale`: serve it, and refresh it in the background. `stale-if-error`: load,
 * and serve it only if that fails or takes too long. `missing`: load.
 */
export type Freshness = 'fresh' | 'stale' | 'stale-if-error' | 'missing';

/** The two strategies differ in one thing: what becomes of a value that has expired. */
export function freshnessOf(envelope: Envelope, policy: Policy, now: number): Freshness {
  const expiry = expiryOf(envelope, policy);
  if (!envelope.expired && now < expiry) return 'fresh';
  // Where `ttl` is a function, the physical expiry sets the default limit.
  const grace = staleTtl(policy, longestTtl(policy));
  if (envelope.kind !== 'value' || grace === 0 || now >= expiry + grace) return 'missing';
  return policy.strategy === 'logical-expire' ? 'stale' : 'stale-if-error';
}

/** An entry may have been stored under a policy that let it live longer than this one does. */
export function expiryOf({ kind, expiresAt, loadedAt }: Envelope, policy: Policy): number {
  const life =
    kind === 'value' ? Math.max(longestTtl(policy), policy.renew?.maxAge ?? 0) : policy.emptyTtl;
  return Math.min(expiresAt, loadedAt + life);
}

export function isServed(freshness: Freshness): boolean {
  return freshness === 'fresh' || freshness === 'stale';
}

export function isFresh(envelope: Envelope, now: number, policy?: Policy): boolean {
  return !envelope.expired && now < (policy ? expiryOf(envelope, policy) : envelope.expiresAt);
}

/** How long after its `ttl` a value is of any use under this policy. */
export function staleTtl(policy: Policy, ttl: number): number {
  const servesStale =
    policy.strategy === 'logical-expire' || policy.staleIfError || policy.softTimeout !== undefined;
  return servesStale ? (policy.staleTtl ?? Math.max(ttl, MIN_STALE_TTL)) : 0;
}

/** `draw` is uniform in (0, 1]. */
export function isDueForRefresh(
  envelope: Envelope,
  policy: Policy,
  now: number,
  draw: number,
): boolean {
  const { refreshAhead } = policy;
  const { loadedAt, loadDuration } = envelope;
  const expiresAt = expiryOf(envelope, policy);
  // Renewals lengthen this entry, but its successor will get one `ttl`.
  const life = Math.min(expiresAt - loadedAt, longestTtl(policy));
  // XFetch: the slower the load, the earlier some call is likely to start it.
  const lead = refreshAhead === 'auto' ? -Math.log(draw) * Math.max(loadDuration, 1) : refreshAhead;
  // A lead as long as the entry's life would refresh it on every hit.
  return expiresAt - now < (lead < life ? lead : life / 2);
}

/** The time up to which a renewal may extend the entry, if one is due. */
export function renewalLimit(
  { kind, expiresAt, loadedAt }: Envelope,
  { renew }: Policy,
  now: number,
  until = Infinity,
): number | undefined {
  if (!renew || kind !== 'value' || expiresAt - now >= renew.below) return undefined;
  const limit = Math.min(loadedAt + renew.maxAge, until);
  return limit > expiresAt ? limit : undefined;
}

function longestTtl({ ttl }: Policy): number {
  return typeof ttl === 'number' ? ttl : Infinity;
}
