const FORBIDS_REUSE = /(?:^|,)\s*(?:private|no-store|no-cache)\s*(?:[,;=]|$)/i;
const FORBIDS_STALE = /(?:^|,)\s*(?:must|proxy)-revalidate\s*(?:,|$)/i;
const SHARED_MAX_AGE = /(?:^|,)\s*s-maxage\s*=\s*"?(-?\d+)/i;
const MAX_AGE = /(?:^|,)\s*max-age\s*=\s*"?(-?\d+)/i;

/**
 * For how many milliseconds a response with these headers, named in lower case, may be given to
 * other requests for its URL (RFC 9111). `Infinity` if they do not say.
 */
export function sharedLifetime(
  names: readonly string[],
  valueOf: (name: string) => unknown,
): number {
  if (names.length === 0) return Infinity;
  if (names.includes('set-cookie') || names.includes('vary')) return 0;
  const text = (name: string): string => (names.includes(name) ? String(valueOf(name)) : '');
  const control = text('cache-control');
  if (FORBIDS_REUSE.test(control)) return 0;
  const seconds = (SHARED_MAX_AGE.exec(control) ?? MAX_AGE.exec(control))?.[1];
  if (seconds !== undefined) return Math.max(0, Number(seconds) * 1_000);
  if (FORBIDS_REUSE.test(text('pragma'))) return 0;
  // An `Expires` that is no date has passed.
  return !names.includes('expires') || Date.parse(text('expires')) > Date.now() ? Infinity : 0;
}

/** Whether a response with this `Cache-Control` may not be served once it has expired. */
export function forbidsStale(control: unknown): boolean {
  return FORBIDS_STALE.test(String(control));
}

/** The request headers that a `Vary` names, in lower case. */
export function namesInVary(vary: unknown): string[] {
  const text = Array.isArray(vary) ? vary.join() : vary;
  return typeof text === 'string' ? (text.toLowerCase().match(/[^\s,]+/g) ?? []) : [];
}
