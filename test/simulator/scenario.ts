import { Random } from './harness/random.js';

/**
 * - `calm`: reads alone, on a healthy network.
 * - `evictions`: every kind of write too.
 * - `storm`: one key, evicted faster than it loads, in a larger fleet.
 * - `overload`: more cold keys than the slots can load in time.
 * - `faulty`: writes, while processes and connections fail.
 */
export const KINDS = ['calm', 'evictions', 'storm', 'overload', 'faulty'] as const;

/** How often each kind is drawn. */
const MIX = [0, 0, 1, 1, 1, 1, 1, 2, 2, 2, 3, 4, 4, 4, 4, 4, 4, 4, 4, 4].map((at) => KINDS[at]!);

const WRITES = ['evict', 'evict', 'expire', 'set', 'evictTags', 'evictTags', 'clear'] as const;
const FAULTS = [
  'pause',
  'kill',
  'close',
  'cut-off',
  'late-commands',
  'late-replies',
  'lost-reply',
  'lost-subscription',
  'restart',
] as const;

export type Scenario = ReturnType<typeof scenarioOf>;
export type WriteKind = (typeof WRITES)[number];
export type FaultKind = (typeof FAULTS)[number];

/** Most features are off in any one scenario, so that none always hides the faults of another. */
export function scenarioOf(seed: number) {
  const random = new Random(~seed);
  const kind = random.pick(MIX);
  const [isStorm, isOverload, isFaulty] = [
    kind === 'storm',
    kind === 'overload',
    kind === 'faulty',
  ];
  const sometimes = <T>(share: number, value: T) =>
    random.chance(isOverload ? 0 : isStorm ? share / 3 : share) ? value : undefined;

  const loadTime = isOverload ? 400 : random.pick(isStorm ? [100, 300] : [5, 60, 300, 300, 2_000]);
  const ttl = random.pick([400, 1_000, 60_000]);
  const loadTimeout = sometimes(0.15, 3 * loadTime + 100);
  const keyCount = isOverload ? 30 : isStorm ? 1 : random.pick([1, 1, 2, 3, 6]);
  const hasWrites = kind !== 'calm' && !isOverload;

  const scenario = {
    seed,
    kind,
    size: isStorm ? random.between(3, 6) : random.between(1, isOverload ? 2 : 4),
    /** The time within which everything begins. */
    duration: isOverload ? 4_000 : isStorm ? 6 * loadTime : random.pick([150, 1_000, 3_000]),
    keys: Array.from({ length: keyCount }, (_, index) => `k${index}`),
    network: {
      latency: random.pick(isStorm || isOverload ? [1, 3] : [1, 3, 20]),
      hasNotices: !random.chance(0.12),
      lostNotices: isFaulty ? random.pick([0, 0, 0.3]) : 0,
      repeatedNotices: isFaulty ? random.pick([0, 0.2]) : 0,
      tagLag: seed % 7 === 1 ? 40 : 0,
    },
    module: {
      settleTime: 0,
      lock: { lease: random.pick([1_500, 1_500, 5_000]) },
      maxConcurrentLoads: isOverload ? 1 : sometimes(0.3, random.between(1, 3)),
      maxLoadsInOutage: isFaulty ? sometimes(0.3, random.between(1, 2)) : undefined,
    },
    policy: {
      strategy: sometimes(0.35, 'logical-expire') ?? 'mutex',
      ttl,
      staleTtl: random.pick([500, 60_000]),
      staleIfError: sometimes(0.25, true),
      softTimeout: sometimes(0.15, random.pick([20, 100])),
      refreshAhead: sometimes(0.15, random.pick(['auto', 300])),
      renew: sometimes(0.15, { below: ttl * 0.8, maxAge: 2 * ttl }),
      memoryTtl: sometimes(0.25, random.pick([200, 5_000])),
      outageTtl: isFaulty ? sometimes(0.3, random.pick([500, 10_000])) : undefined,
      loadTimeout,
      waitTimeout: isOverload ? random.pick([3_000, 30_000]) : sometimes(0.15, 2 * loadTime),
      breaker: sometimes(0.15, { failures: random.between(1, 2), openFor: 1_000 }),
    },
    uses: {
      tags: random.chance(0.45),
      resultTags: random.chance(0.25),
      fallback: sometimes(0.15, true),
      knownIds: sometimes(0.08, { unknownPerSecond: random.between(0, 1) }),
      /** What a second policy for the same keys differs in. */
      secondPolicy: sometimes(0.15, random.pick(['version', 'tag'])),
      maxBatch: random.pick([2, 500]),
    },
    /** The longest that the database takes for a load, and the shares of loads that differ. */
    loads: {
      time: loadTime,
      failing: sometimes(0.25, random.pick([0.3, 1])) ?? 0,
      hanging: loadTimeout ? 0.3 : 0,
      forbidden: sometimes(0.08, 0.4) ?? 0,
      empty: sometimes(0.15, 0.4) ?? 0,
      unstored: sometimes(0.08, 0.6) ?? 0,
      nested: sometimes(0.25, 0.5) ?? 0,
    },
    /** How many calls there are, and the shares of them that differ. */
    calls: {
      count: isOverload ? keyCount : random.between(isStorm ? 12 : 4, 24),
      batched: sometimes(0.35, random.pick([0.5, 1])) ?? 0,
      reloading: sometimes(0.15, 0.2) ?? 0,
      aborted: sometimes(0.15, 0.4) ?? 0,
    },
    writes: {
      count: hasWrites ? (isStorm ? random.between(10, 24) : random.between(1, 8)) : 0,
      kinds: random.some(WRITES, random.between(1, 3)),
    },
    faults: {
      count: isFaulty ? random.between(1, 4) : 0,
      kinds: random.some(FAULTS, random.between(1, 3)),
    },
    locks: { count: sometimes(0.15, random.between(2, 6)) ?? 0 },
  };
  // Failures that come in single file show only in a larger fleet.
  if (kind === 'calm' && scenario.loads.failing === 1) scenario.size = 10;
  return scenario;
}
