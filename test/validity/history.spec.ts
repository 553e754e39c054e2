import { beforeAll, describe, expect, it } from '@jest/globals';
import { type Round, staleReads, startHistory } from './history.js';

describe('the history checker', () => {
  it('finds exactly the reads that began after a newer version was evicted', () => {
    const evictions = [
      { row: 1, version: 1, time: 30 },
      { row: 1, version: 2, time: 20 },
    ];
    const sound = [
      { row: 1, version: 0, time: 19 },
      { row: 1, version: 2, time: 21 },
      { row: 2, version: 0, time: 40 },
    ];
    const stale = { row: 1, version: 1, time: 31 };

    expect(staleReads([stale, ...sound], evictions)).toEqual([stale]);
  });
});

describe('3 processes that read, update, and evict by key, by tag, by result tag and by clear', () => {
  let play: Awaited<ReturnType<typeof startHistory>>;
  beforeAll(async () => void (play = await startHistory(3)), 120_000);

  it.each<Omit<Round, 'writesEach'>>([
    { seed: 1, strategy: 'mutex', pubSub: true },
    { seed: 2, strategy: 'logical-expire', pubSub: true },
    { seed: 3, strategy: 'mutex', pubSub: false },
    { seed: 4, strategy: 'logical-expire', pubSub: false },
  ])('never read an evicted value: $strategy, pub/sub $pubSub, seed $seed', async (round) => {
    const { stale, counts } = await play({ ...round, writesEach: 50 });

    expect(stale.slice(0, 10)).toEqual([]);
    // The round proves something only if the cache served values, and evictions overtook loads.
    expect(counts.hits).toBeGreaterThan(50);
    expect(counts.fenced).toBeGreaterThan(5);
  });
});
