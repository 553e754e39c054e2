import { PATIENT, uniqueNamespace } from '../support/app.js';
import { times } from '../support/async.js';
import { startWorker } from '../support/fleet.js';
import { startServer, urlAs } from '../support/redis-users.js';
import type { Commands } from './history-worker.js';

/** A read that began at `time` and got `version`, or an eviction of it that had resolved by then. */
export interface Observation {
  row: number;
  version: number;
  time: number;
}

export interface Round {
  /** Fixes each process's operations and load times. How they interleave is up to the machine. */
  seed: number;
  strategy: 'mutex' | 'logical-expire';
  /** Without it no process hears of another's evictions, and the protocol alone keeps them out. */
  pubSub: boolean;
  writesEach: number;
}

/** The reads that got a version older than one whose eviction had resolved when they began. */
export function staleReads(reads: Observation[], evictions: Observation[]) {
  const due = [...evictions].sort((one, other) => other.time - one.time);
  const floors = new Map<number, number>();
  return [...reads]
    .sort((one, other) => one.time - other.time)
    .filter((read) => {
      while (due.length > 0 && due.at(-1)!.time < read.time) {
        const { row, version } = due.pop()!;
        floors.set(row, Math.max(version, floors.get(row) ?? 0));
      }
      return !(read.version >= (floors.get(read.row) ?? 0));
    });
}

/** Starts a server and processes that all read, update and evict. Returns what plays a round. */
export async function startHistory(processes: number) {
  const file = new URL('./history-worker.ts', import.meta.url);
  const [server, workers] = await Promise.all([
    startServer(),
    times(processes, () => startWorker<Commands>(file)),
  ]);
  const all = <T>(command: (call: (typeof workers)[number]['call'], index: number) => Promise<T>) =>
    Promise.all(workers.map(({ call }, index) => command(call, index)));

  return async ({ seed, strategy, pubSub, writesEach }: Round) => {
    const redis = pubSub ? server.url : urlAs(server, 'deaf');
    const options = { ...PATIENT, redis, namespace: uniqueNamespace(), defaults: { strategy } };
    await all((call) => call.boot(options, server.url));

    const seedOf = (index: number) => seed * processes + index;
    const [reads, evictions] = await Promise.all([
      all((call, index) => call.read(seedOf(index))),
      all((call, index) => call.write(seedOf(index), writesEach)).finally(() =>
        all((call) => call.stopReading()),
      ),
    ]);

    const stats = await all((call) => call.close());
    const sum = (count: 'hits' | 'staleHits' | 'loads' | 'fenced' | 'evictions') =>
      stats.reduce((total, one) => total + one[count], 0);
    return {
      stale: staleReads(reads.flat(), evictions.flat()),
      counts: {
        reads: reads.flat().length,
        hits: sum('hits') + sum('staleHits'),
        invalidations: sum('evictions'),
        loads: sum('loads'),
        fenced: sum('fenced'),
      },
    };
  };
}
