import { OURS, variant } from '../contenders/index.js';
import { burst, range } from '../support/measure.js';
import { withFleet } from '../support/processes.js';
import { number, printTable } from '../support/report.js';

const LIMIT = 20;
const LOAD_TIME = 50;

/** Cold keys over 4 processes, under `maxConcurrentLoads`. The ideal keeps every slot busy. */
export async function avalanche(redis, { quick }) {
  const limited = variant(OURS, { settings: { maxConcurrentLoads: LIMIT }, waitTimeout: '5m' });
  const cases = [
    { keys: 2_000, askers: 1 },
    { keys: 2_000, askers: 4 },
    { keys: quick ? 4_000 : 10_000, askers: 1 },
  ];
  const rows = [];
  for (const { keys, askers } of cases) {
    const idsOf = (index) => range(keys).filter((id) => askers > 1 || id % 4 === index);
    const [{ loads, peak, took }, commands] = await withFleet(redis, limited, async (fleet) => {
      await Promise.all(fleet.map((worker) => worker.run('database', { delay: LOAD_TIME })));
      return redis.counting(() => burst(fleet, idsOf));
    });
    rows.push({
      Keys: number(keys),
      'Each asked for by': askers > 1 ? 'every process' : 'one process',
      Loads: number(loads),
      'Most at once': peak,
      Seconds: number(took / 1000, 2),
      'Times the ideal': number(took / ((keys * LOAD_TIME) / LIMIT), 2),
      'Redis commands a load': number(commands / loads, 1),
    });
  }
  printTable(`An avalanche of ${LOAD_TIME} ms loads, with a limit of ${LIMIT}`, rows);
}
