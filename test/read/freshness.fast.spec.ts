import { describe, expect, it } from '@jest/globals';
import fc from 'fast-check';
import type { CachePolicy, Envelope } from 'nestjs-cache-guard';
import { completePolicy, policyWith } from '../../lib/options/policy.js';
import { freshnessOf, isDueForRefresh, renewalLimit } from '../../lib/read/freshness.js';

function policy(given: CachePolicy) {
  const own = policyWith({})({ ttl: 10_000, ...given }, { owner: 'test', option: '' });
  return completePolicy(own, { defaults: {}, lease: 5_000 }, 'test');
}

/** Loaded at time 0, in 100 ms, and fresh for 10 s. */
const envelope = (fields: Partial<Envelope> = {}): Envelope => ({
  writeId: '',
  expired: false,
  loadedAt: 0,
  expiresAt: 10_000,
  loadDuration: 100,
  kind: 'value',
  tags: [],
  payload: '',
  ...fields,
});

describe('an entry', () => {
  const logical = { strategy: 'logical-expire' } as const;

  it.each<[CachePolicy, number, string]>([
    [{}, 9_999, 'fresh'],
    [{}, 10_000, 'missing'],
    [{ staleTtl: '1h' }, 10_000, 'missing'],
    [{ staleIfError: true }, 10_000, 'stale-if-error'],
    [{ staleIfError: true }, 70_000, 'missing'],
    [logical, 10_000, 'stale'],
    [logical, 69_999, 'stale'],
    [logical, 70_000, 'missing'],
    [{ ...logical, ttl: '5m' }, 309_999, 'stale'],
    [{ ...logical, ttl: '5m' }, 310_000, 'missing'],
    [{ ...logical, staleIfError: true }, 10_000, 'stale'],
    [{ ...logical, staleTtl: 0 }, 10_000, 'missing'],
    [{ ...logical, staleTtl: Infinity }, 1e15, 'stale'],
    [{ ...logical, ttl: () => 10_000, staleTtl: 500 }, 10_500, 'missing'],
  ])('under %j at %d ms is %s', (given, now, verdict) => {
    expect(freshnessOf(envelope(), policy(given), now)).toBe(verdict);
  });

  it.each(['empty', 'not-found'] as const)('that is %s is never stale', (kind) => {
    const given = policy({ ...logical, staleIfError: true });
    expect(freshnessOf(envelope({ kind }), given, 9_999)).toBe('fresh');
    expect(freshnessOf(envelope({ kind }), given, 10_000)).toBe('missing');
  });

  it('that was expired is not fresh to a clock that runs behind', () => {
    expect(freshnessOf(envelope({ expired: true }), policy(logical), 9_990)).toBe('stale');
    expect(freshnessOf(envelope({ expired: true }), policy({}), 9_990)).toBe('missing');
  });
});

describe('a refresh ahead', () => {
  /** The most freshness that is left when it is due, in whole milliseconds. */
  function lead(given: CachePolicy, entry = envelope(), luck = 0.5) {
    const complete = policy(given);
    let left = entry.expiresAt - entry.loadedAt;
    while (left > 0 && !isDueForRefresh(entry, complete, entry.expiresAt - left, luck)) left--;
    return left;
  }

  it('is off by default', () => expect(lead({})).toBe(0));

  it('is due with less than the duration left', () => {
    expect(lead({ refreshAhead: '2s' })).toBe(1_999);
    expect(lead({ refreshAhead: '8s' })).toBe(7_999);
  });

  it('waits for half of a life that is no longer than the duration', () => {
    expect(lead({ refreshAhead: '10s' })).toBe(4_999);
    expect(lead({ refreshAhead: '2s' }, envelope({ expiresAt: 1_000 }))).toBe(499);
  });

  it.each([20_000, 40_000, 90_000])('keeps its lead on an entry renewed to %d ms', (expiresAt) => {
    const renew = { below: '1s', maxAge: expiresAt };
    expect(lead({ refreshAhead: '2s', renew }, envelope({ expiresAt }))).toBe(1_999);
    expect(lead({ refreshAhead: '30s', renew }, envelope({ expiresAt }))).toBe(4_999);
  });

  it("under 'auto', is earlier for a slower load and for a rarer draw", () => {
    const auto = { refreshAhead: 'auto' } as const;
    expect(lead(auto, envelope(), 1)).toBe(0);
    expect(lead(auto, envelope(), 0.5)).toBe(69);
    expect(lead(auto, envelope(), 0.001)).toBe(690);
    expect(lead(auto, envelope({ loadDuration: 1_000 }), 0.5)).toBe(693);
  });

  it("under 'auto', still comes for a value that was set, with no load to measure", () => {
    expect(lead({ refreshAhead: 'auto' }, envelope({ loadDuration: 0 }), 0.001)).toBe(6);
  });

  it('is never due at the moment of the load, which would refresh on every hit', () => {
    const time = fc.integer({ min: 1, max: 1e7 });
    const luck = fc.double({ min: Number.MIN_VALUE, max: 1, noNaN: true });
    const ahead = fc.oneof(time, fc.constant('auto' as const));
    fc.assert(
      fc.property(time, time, time, ahead, luck, (ttl, life, loadDuration, refreshAhead, draw) => {
        const entry = envelope({ expiresAt: life, loadDuration });
        return !isDueForRefresh(entry, policy({ ttl, refreshAhead }), 0, draw);
      }),
      { seed: 4, numRuns: 500 },
    );
  });
});

describe('a renewal', () => {
  const renewing = policy({ renew: { below: '2s', maxAge: '25s' } });

  it('is due with less than `below` left, up to `maxAge` from the load', () => {
    expect(renewalLimit(envelope(), renewing, 8_000)).toBeUndefined();
    expect(renewalLimit(envelope(), renewing, 8_001)).toBe(25_000);
    expect(renewalLimit(envelope({ expiresAt: 20_000 }), renewing, 19_000)).toBe(25_000);
  });

  it('is not due at `maxAge`, for an empty result, or without the option', () => {
    expect(renewalLimit(envelope({ expiresAt: 25_000 }), renewing, 24_000)).toBeUndefined();
    expect(renewalLimit(envelope({ kind: 'empty' }), renewing, 9_000)).toBeUndefined();
    expect(renewalLimit(envelope({ kind: 'not-found' }), renewing, 9_000)).toBeUndefined();
    expect(renewalLimit(envelope(), policy({}), 9_999)).toBeUndefined();
  });
});
