import { Random } from './harness/random.js';
import { change, THEMES } from './themes.js';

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

/** The share of scenarios that get a theme. */
const THEMED = 0.5;

const WRITES = ['evict', 'evict', 'expire', 'set', 'evictTags', 'evictTags', 'clear'] as const;
/** In a `@HotCacheEvict` method or an `aroundTransaction`, or by a call of its own. */
const STYLES = ['direct', 'method', 'transaction'] as const;
const FAULTS = [
  'pause',
  'kill',
  'close',
  'cut-off',
  'late-commands',
  'late-replies',
  'lost-reply',
  'lost-subscription',
  'stray-commands',
  'shard-down',
  'lost-stamps',
  'lost-ledger',
  'restart',
  'rollback',
  'rollback',
] as const;

export type Scenario = ReturnType<typeof draw>;
/** `evictCalls` is by leading arguments. `refresh` is what a reload does to the entries around it. */
export type WriteKind = (typeof WRITES)[number] | 'evictCalls' | 'refresh';
export type WriteStyle = (typeof STYLES)[number];
export type FaultKind = (typeof FAULTS)[number];

export function scenarioOf(seed: number) {
  const random = new Random(~seed);
  const theme = random.chance(THEMED) ? random.pick(THEMES) : undefined;
  const scenario = draw(seed, theme?.kind ?? random.pick(MIX), random);
  for (const changes of theme?.changes(random) ?? []) change(scenario, changes);
  if (scenario.network.shards === 1) scenario.network.shardLag = 0;
  return scenario;
}

/** Most features are off in any one scenario, so that none always hides the faults of another. */
function draw(seed: number, kind: (typeof KINDS)[number], random: Random) {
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
  const nested = isStorm ? 0 : (sometimes(0.4, random.pick([0.5, 1])) ?? 0);
  const keyCount = isOverload
    ? 30
    : isStorm
      ? 1
      : random.pick(nested ? [2, 2, 3, 4] : [1, 1, 2, 3, 6]);
  const leading = random.chance(0.15);
  const settleTime = random.pick([0, 400, 1_000]);
  const hasIntents = random.chance(isStorm ? 0 : 0.25);
  const hasWrites = kind !== 'calm' && !isOverload;

  const scenario = {
    seed,
    kind,
    size: isStorm ? random.between(3, 6) : random.between(1, isOverload ? 2 : 4),
    /** The time within which everything begins. */
    duration: isOverload ? 4_000 : isStorm ? 6 * loadTime : random.pick([150, 1_000, 3_000]),
    keys: Array.from({ length: keyCount }, (_, index) => `k${index}`),
    /** Whether every key is read at the start, and again after each write. */
    isAudited: false,
    network: {
      latency: random.pick(isStorm || isOverload ? [1, 3] : [1, 3, 20]),
      hasNotices: !random.chance(0.12),
      lostNotices: isFaulty ? random.pick([0, 0, 0.3]) : 0,
      repeatedNotices: isFaulty ? random.pick([0, 0.2]) : 0,
      shards: random.pick([1, 1, 2, 3]),
      shardLag: isOverload ? 0 : random.pick([0, 0, 40]),
    },
    module: {
      settleTime,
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
      memoryTtl: sometimes(0.3, random.pick([200, 5_000])),
      outageTtl: isFaulty ? sometimes(0.3, random.pick([500, 10_000])) : undefined,
      loadTimeout,
      waitTimeout: isOverload ? random.pick([3_000, 30_000]) : sometimes(0.15, 2 * loadTime),
      breaker: sometimes(0.15, { failures: random.between(1, 2), openFor: 1_000 }),
    },
    uses: {
      tags: random.chance(0.45),
      resultTags: random.chance(0.25),
      cacheTag: random.chance(0.2),
      /** Whether the method takes the key's group before the id, and can be evicted by it. */
      leading,
      fallback: sometimes(0.15, true),
      knownIds: sometimes(leading ? 0 : 0.08, { unknownPerSecond: random.between(0, 1) }),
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
      nested,
    },
    /** For this long after a write, a load still reads the old row. */
    replicaLag: random.chance(0.5) ? settleTime * 0.9 : 0,
    /** How many calls there are, and the shares of them that differ. */
    calls: {
      count: isOverload ? keyCount : random.between(isStorm ? 12 : 4, 24),
      batched: sometimes(leading ? 0 : 0.35, random.pick([0.5, 1])) ?? 0,
      reloading: sometimes(0.15, 0.2) ?? 0,
      aborted: sometimes(0.15, 0.4) ?? 0,
    },
    writes: {
      count: hasWrites ? (isStorm ? random.between(10, 24) : random.between(1, 8)) : 0,
      kinds: [
        ...random.some<WriteKind>(WRITES, random.between(1, 3)),
        ...(leading ? ['evictCalls' as const] : []),
      ],
      styles: hasIntents ? random.some(STYLES, 3) : ['direct' as const],
      /** The shares of writes in a method or a transaction that go wrong after their commit. */
      throwing: 0.3,
      dying: isFaulty ? random.pick([0, 0.2]) : 0,
    },
    faults: {
      count: isFaulty ? random.between(1, 4) : 0,
      kinds: random.some(FAULTS, random.between(1, 3)),
      /** The share of writes that come with one more. */
      atWrites: 0,
    },
    locks: { count: sometimes(0.15, random.between(2, 6)) ?? 0 },
  };
  // Failures that come in single file show only in a larger fleet.
  if (kind === 'calm' && scenario.loads.failing === 1) scenario.size = 10;
  return scenario;
}
