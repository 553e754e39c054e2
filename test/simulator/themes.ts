import type { Random } from './harness/random.js';
import type { FaultKind, Scenario } from './scenario.js';

// Some faults show only when four or five rare things come together. A theme arranges those, and
// leaves the rest of its scenario to chance.

type Value<T> = T extends number ? number : T extends readonly (infer Item)[] ? Item[] : T;
type Group<T> = T extends readonly unknown[] ? Value<T> : { [Key in keyof T]?: Value<T[Key]> };

/** What is set in a scenario. The rest of each group stays. */
type Changes = {
  [Key in keyof Scenario]?: Scenario[Key] extends object
    ? Group<Scenario[Key]>
    : Value<Scenario[Key]>;
};

interface Theme {
  readonly kind: Scenario['kind'];
  /** Later ones win. */
  changes(random: Random): Changes[];
}

export function change(scenario: Scenario, changes: Changes) {
  for (const [key, value] of Object.entries(changes)) {
    const isGroup = typeof value === 'object' && !Array.isArray(value);
    if (isGroup) Object.assign(scenario[key as keyof Scenario], value);
    else Object.assign(scenario, { [key]: value });
  }
}

/** Entries that last, are there before the writes, and are read again after each. */
const audited = (random: Random): Changes => ({
  isAudited: true,
  duration: 1_500,
  size: random.between(2, 3),
  keys: ['k0', 'k1', 'k2'].slice(0, random.between(2, 3)),
  policy: { ttl: 60_000, renew: undefined, loadTimeout: undefined, waitTimeout: undefined },
  loads: { time: random.pick([5, 60]), failing: 0, hanging: 0, unstored: 0 },
  calls: { count: random.between(4, 10) },
  writes: {
    count: random.between(2, 4),
    kinds: random.some(['evict', 'evictTags', 'evictTags', 'expire', 'set'], 3),
    dying: 0,
  },
  faults: { count: 0 },
  locks: { count: 0 },
});

/** One key, and nothing that excuses a long wait or one more load. */
const PLAIN: Changes = {
  keys: ['k0'],
  module: { maxConcurrentLoads: undefined },
  policy: { strategy: 'mutex', loadTimeout: undefined, waitTimeout: undefined, breaker: undefined },
  uses: { knownIds: undefined, secondPolicy: undefined },
  loads: { time: 300, failing: 0, hanging: 0, forbidden: 0, empty: 0, unstored: 0, nested: 0 },
  calls: { count: 16, batched: 0, reloading: 0, aborted: 0 },
  locks: { count: 0 },
};

const nesting = (random: Random): Changes[] => [
  audited(random),
  {
    loads: { nested: 1 },
    uses: { resultTags: random.chance(0.7) },
    calls: { reloading: random.pick([0, 0.4]) },
  },
];

/** Most writes come with a fault on the shard of what they evict. */
const atWrites = (random: Random, kind: FaultKind, shards: number[]): Changes[] => [
  audited(random),
  {
    faults: { kinds: [kind], atWrites: 0.7 },
    network: { shards: random.pick(shards) },
    uses: { resultTags: true },
  },
];

/** Only tags are evicted, and only those that `uses` has. */
const tagWrites = (uses: Changes['uses']): Changes => ({
  uses: { tags: false, resultTags: false, cacheTag: false, ...uses },
  writes: { kinds: ['evictTags'], styles: ['direct'], count: 4 },
});

const theme = (kind: Theme['kind'], changes: Theme['changes']): Theme => ({ kind, changes });

export const THEMES: Theme[] = [
  theme('evictions', nesting),
  // The memory tier lags behind evictions, and outer loads must not store that.
  theme('evictions', (random) => [
    ...nesting(random),
    { policy: { memoryTtl: 400 }, network: { hasNotices: false } },
    { module: { settleTime: 0 }, replicaLag: 0 },
  ]),
  // Outer loads go on after inner ones have failed.
  theme('evictions', (random) => [...nesting(random), { loads: { failing: 0.3 } }]),
  // Calls join a load whose tag was evicted, in a process that has not heard of it.
  theme('evictions', (random) => [
    PLAIN,
    { size: 2, duration: 400, network: { hasNotices: false } },
    tagWrites(random.pick([{ tags: true }, { secondPolicy: 'tag' }])),
  ]),
  // One policy's entries lack a tag of the other's.
  theme('evictions', (random) => [audited(random), tagWrites({ secondPolicy: 'tag' })]),
  // A key is evicted during a long load.
  theme('evictions', (random) => [
    PLAIN,
    { size: 3, duration: 1_000, loads: { time: 2_000 }, calls: { count: 8 } },
    { writes: { kinds: ['evict'], styles: ['direct'], count: 1 } },
    { network: { hasNotices: random.chance(0.3), latency: 3 } },
  ]),
  // An expired value is evicted while the load that would replace it fails.
  theme('evictions', () => [
    PLAIN,
    { size: 2, duration: 3_000, loads: { failing: 0.6 }, calls: { count: 24 } },
    { policy: { ttl: 400, staleTtl: 60_000, staleIfError: true, renew: undefined } },
    { writes: { kinds: ['evict'], styles: ['direct'], count: 4 }, network: { latency: 1 } },
  ]),
  // A key is evicted and called again while a read waits for a stamp from a slow shard.
  theme('storm', () => [
    PLAIN,
    { size: 3, duration: 500, loads: { time: 10 }, calls: { count: 60 } },
    { network: { latency: 1, shards: 2, shardLag: 40 }, policy: { memoryTtl: undefined } },
    { uses: { tags: false, leading: false, resultTags: true } },
    { writes: { kinds: ['evict'], count: 12 } },
  ]),
  // No process can store a result for the others.
  theme('calm', (random) => [
    PLAIN,
    { size: 8, network: { latency: 1, shardLag: 0 } },
    random.pick<Changes>([
      { duration: 150, loads: { failing: 1 } },
      { duration: 1_000, loads: { unstored: 1 } },
    ]),
  ]),
  theme('calm', (random) => [
    { size: 1, duration: 1_000, loads: { time: 5 }, calls: { count: 24 } },
    { uses: { leading: false, knownIds: { unknownPerSecond: random.between(0, 1) } } },
  ]),

  // A takeover is promised only while nothing else goes wrong.
  theme('faulty', (random) => [
    audited(random),
    { writes: { count: 1, kinds: random.some(['evict', 'evictTags'], 2) } },
    { writes: { styles: ['method', 'transaction'], dying: 1 } },
    { network: { lostNotices: 0, hasNotices: random.chance(0.6) } },
  ]),
  theme('faulty', (random) => atWrites(random, 'rollback', [1, 2])),
  theme('faulty', (random) => [
    ...atWrites(random, 'shard-down', [2, 3]),
    random.chance(0.7) ? tagWrites({ tags: true, resultTags: random.chance(0.5) }) : {},
  ]),
  // The note of an eviction is lost while the first loads still run.
  theme('faulty', (random) => [
    ...atWrites(random, 'lost-ledger', [2, 3]),
    { duration: 150, loads: { time: 300 } },
    tagWrites({ resultTags: true }),
  ]),
  // A process is cut off with values in its memory, or with more keys to load than it may.
  theme('faulty', (random) =>
    random.pick<Changes[]>([
      [
        audited(random),
        { faults: { kinds: ['cut-off'], count: 4 }, network: { shards: 1 } },
        { policy: { outageTtl: 300, memoryTtl: undefined }, writes: { kinds: ['evict'] } },
      ],
      [
        PLAIN,
        { size: 1, duration: 3_000, keys: ['k0', 'k1', 'k2', 'k3', 'k4', 'k5'] },
        { calls: { count: 40 }, policy: { ttl: 400 }, module: { maxLoadsInOutage: 1 } },
        { faults: { kinds: ['shard-down'], count: 4 }, network: { shards: 2 } },
      ],
    ]),
  ),
  // A load outlives its lease, or its claim is sent twice, and nothing else happens.
  theme('faulty', (random) => [
    PLAIN,
    { size: 1, duration: 1_000, writes: { count: 0 }, calls: { count: 4 } },
    { module: { lock: { lease: 1_500 } }, network: { shards: 1 }, faults: { count: 3 } },
    random.pick<Changes>([
      { faults: { kinds: ['pause'] }, loads: { time: 2_000 } },
      { faults: { kinds: ['lost-reply'] }, policy: { ttl: 400 } },
    ]),
  ]),
];
