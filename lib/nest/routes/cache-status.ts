import type { Call } from '../../read/call.js';

const CACHE_NAME = 'CacheGuard';

/**
 * The `Cache-Status` header of RFC 9211, in which each cache adds itself after the `earlier` ones.
 * With no call, the request went past the cache.
 */
export function cacheStatus(earlier: unknown, call: Call | undefined, now: number): string {
  const own = `${CACHE_NAME}; ${call ? parameters(call, now) : 'fwd=bypass'}`;
  return [earlier, own].flat().filter(Boolean).join(', ');
}

/** The `Age` header of RFC 9111: seconds since the load, where a stored entry gave the answer. */
export function age({ source }: Call, now: number): string | undefined {
  if (typeof source !== 'object') return undefined;
  return String(Math.max(0, Math.floor((now - source.envelope.loadedAt) / 1_000)));
}

function parameters({ source, hasWaited, policy }: Call, now: number): string {
  if (source === 'fallback') return 'fwd=uri-miss; detail=fallback';
  if (source === 'own-load' || source === undefined) return 'fwd=uri-miss';
  if (source === 'shared-load') return 'fwd=uri-miss; collapsed';
  // A negative `ttl` marks a stale response.
  const seconds = Math.floor((source.envelope.expiresAt - now) / 1_000);
  const ttl = source.envelope.expired ? Math.min(seconds, -1) : seconds;
  // Under 'mutex', one is served only after the load or the wait for it has failed.
  if (ttl < 0 && policy.strategy === 'mutex' && policy.staleIfError) return `fwd=stale; ttl=${ttl}`;
  return !hasWaited ? `hit; ttl=${ttl}` : `fwd=uri-miss; collapsed; ttl=${ttl}`;
}
