import { expect, it } from '@jest/globals';
import { type Costs, Meter } from '../../lib/telemetry/meter.js';
import { reportOf, tallyOf } from '../../lib/telemetry/report.js';

function tally(method: string, hits: number, loads: number, costs: Partial<Costs> = {}) {
  const meter = new Meter(method);
  Object.assign(meter.counts, { hits, misses: loads, loads });
  Object.assign(meter.costs, costs);
  return tallyOf(meter);
}

it('prices the hits of every process by the loads of any, less what the cache added', () => {
  const rows = reportOf([
    tally('Shop.list', 90, 0),
    tally('Shop.list', 10, 4, { followedLoads: 4, statements: 8, nested: 4, added: 5 }),
    tally('Shop.http', 1, 1),
    tally('Shop.unused', 0, 0),
    tally('Shop.dear', 9, 1, { followedLoads: 1, statements: 1, added: 12 }),
  ]);
  expect(rows.map((row) => [row.method, row.loadsSpared, row.statementsSpared])).toEqual([
    ['Shop.dear', 9, -3],
    ['Shop.http', 1, undefined],
    ['Shop.list', 100, 295],
  ]);
});

it('has a row for what was only refused, as set can be', () => {
  const meter = new Meter('set');
  meter.notStored.set('It was not stored.', 3);
  expect(reportOf([tallyOf(meter)])).toMatchObject([
    { calls: 0, hitRate: 0, notStored: [{ count: 3 }] },
  ]);
});
