import { beforeAll, describe, expect, it, jest } from '@jest/globals';
import { TABLE } from '../../sample-app/products/product.js';
import { SCENARIOS } from '../../sample-app/live/scenarios.js';
import { onCleanUp } from '../support/cleanup.js';
import { PostgresServer } from '../support/postgres-server.js';
import { freeze, holdLocks } from './postgres-faults.js';
import { holdReads, shortenScenarios, type Shop, startShop } from './shop.js';

const VARIANTS = SCENARIOS.flatMap(({ name, variants }) => variants.map((it) => [name, it.name]));

let postgres: PostgresServer;
let shop: Shop;

beforeAll(async () => {
  shortenScenarios();
  postgres = await PostgresServer.start();
  // In the URL, so that only the wait for a lock is short, and not that for a busy server.
  shop = await startShop({ DATABASE_URL: `${postgres.url}&lock_timeout=200` });
});

const status = async () => (await shop.get('/status')).body.trouble;

function set(name: 'DATABASE_TIMEOUT_MS' | 'RUN_TIMEOUT_MS', value: number) {
  const replaced = jest.replaceProperty(shop.settings, name, value);
  onCleanUp(() => replaced.restore());
}

/** The run ends with this trouble, and no variant has final figures. */
function expectDropped(lines: any[], trouble: string, detail: string) {
  expect(lines.at(-1)).toEqual({ trouble, detail: expect.stringContaining(detail) });
  expect(lines.filter(({ done }) => done)).toEqual([]);
}

describe.each(VARIANTS)('%s, %s', (scenario, variant) => {
  const plan = { scenario, variant, requests: 6 };
  const outage = () => `PostgreSQL at 127.0.0.1:${postgres.port} does not answer`;

  it('is dropped if PostgreSQL freezes, and other tabs are told why', async () => {
    const lines = await shop.fireWith(plan, async () => {
      await freeze(postgres);
      set('DATABASE_TIMEOUT_MS', 50);
    });

    expectDropped(lines, 'database', `${outage()} (silent for`);
    expect(await status()).toBe('database');
  });

  it('is dropped if PostgreSQL stops', async () => {
    const lines = await shop.fireWith(plan, () => postgres.kill());
    const during = await status();
    await postgres.restart();

    expectDropped(lines, 'database', outage());
    expect([during, await status()]).toEqual(['database', null]);
  });
});

describe('a lock', () => {
  it('on the row ends Changed row, holds up no other run, and leaves the price alone', async () => {
    const before = await shop.get('/unguarded/7');
    const release = await holdLocks(postgres, `SELECT FROM ${TABLE} WHERE id = 7 FOR UPDATE`);

    expectDropped(await shop.fire({ scenario: 'changed-row', requests: 6 }), 'locked', 'lock');

    const other = await shop.fire({ scenario: 'avalanche', variant: 'guarded', requests: 7 });
    expect(other.at(-1)).toMatchObject({ done: true, answered: 7 });
    await release();
    expect(await shop.get('/unguarded/7')).toEqual(before);
  });

  it.each(['unguarded', 'guarded'])('on the table ends a run that is %s', async (variant) => {
    const plan = { scenario: 'avalanche', variant, requests: 6 };
    const lines = await shop.fireWith(plan, () => holdLocks(postgres, `LOCK ${TABLE}`));
    expectDropped(lines, 'locked', 'lock');
  });
});

it('a run that passes its deadline ends, though it waits for a slow query', async () => {
  set('RUN_TIMEOUT_MS', 100);
  holdReads(shop);
  expectDropped(await shop.fire({ scenario: 'stampede', requests: 1 }), 'late', '0.1 s');
});

it('any other query that fails ends a run with the words of PostgreSQL', async () => {
  await postgres.psql('postgres', `ALTER TABLE ${TABLE} RENAME name TO title`);
  onCleanUp(() => postgres.psql('postgres', `ALTER TABLE ${TABLE} RENAME title TO name`));
  const lines = await shop.fire({ scenario: 'avalanche', requests: 1 });
  expectDropped(lines, 'error', 'column "name" does not exist');
});

describe('a deleted product', () => {
  it('is named if it goes just before its price is to change', async () => {
    const remove = () => postgres.psql('postgres', `DELETE FROM ${TABLE} WHERE id IN (1, 7)`);
    const lines = await shop.fireWith({ scenario: 'changed-row', requests: 1 }, remove);
    expectDropped(lines, 'missing', 'There is no product 7.');
  });

  it.each([
    ['changed-row', 7],
    ['stampede', 1],
    ['avalanche', 1],
  ])('is named by %s', async (scenario, id) => {
    await postgres.psql('postgres', `DELETE FROM ${TABLE} WHERE id = ${id}`);
    const lines = await shop.fire({ scenario, requests: 3 });
    expectDropped(lines, 'missing', `There is no product ${id}.`);
  });

  it('is back after a restart of the app', async () => {
    await postgres.psql('postgres', `DELETE FROM ${TABLE} WHERE id = 7`);
    const restarted = await startShop({ DATABASE_URL: postgres.url });
    expect((await restarted.get('/products/7')).body.name).toBe('Product 7');
  });
});
