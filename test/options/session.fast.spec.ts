import { expect, it } from '@jest/globals';
import { CacheConfigError } from 'nestjs-cache-guard';
import { startApp } from '../support/app.js';

async function start() {
  const { cache } = await startApp({ redis: 'in-process', defaults: { ttl: '1h' } });
  let loads = 0;
  const read = (session: any) => cache.getOrLoad('k', async () => ++loads, { session });
  return { read, loads: () => loads };
}

it.each<[unknown, string]>([
  [undefined, '`session()` must be an object'],
  [null, '`session()` must be an object'],
  ['member', '`session()` must be an object'],
  [['member'], '`session()` must be an object'],
  [Promise.resolve({ role: 'member' }), '`session()` must be an object'],
  [new Map([['role', 'member']]), '`session()` must be an object'],
  [{ 'app.tenant': undefined }, '`session().app.tenant` must be text'],
  [{ 'app.tenant': NaN }, '`session().app.tenant` must be text'],
  [{ 'app.tenant': { id: 1 } }, '`session().app.tenant` must be text'],
  [{ role: 'a', ROLE: 'b' }, '`session().ROLE` is given twice'],
])('refuses the session %p, and does not load', async (session, message) => {
  const { read, loads } = await start();
  const error = await read(() => session).catch((thrown) => thrown);
  expect(error).toBeInstanceOf(CacheConfigError);
  expect([error.message, loads()]).toEqual([expect.stringContaining(message), 0]);
});

it('refuses a session that is not a function', async () => {
  const { read } = await start();
  await expect(read({ role: 'member' })).rejects.toThrow('`session` must be a function');
});

it('shares an entry among the spellings of one session, and with no other', async () => {
  const { read } = await start();
  const sessions = [
    { role: 'member', 'app.tenant': 7 },
    { 'APP.Tenant': '7', role: 'member' },
    { role: 'member', 'app.tenant': 7n },
    { role: 'member', 'app.tenant': 8 },
    { role: 'Member', 'app.tenant': 7 },
    { role: 'member', 'app.tenant': null },
    {},
  ];
  const answers = [];
  for (const session of sessions) answers.push(await read(() => session));
  expect([...answers, await read(undefined)]).toEqual([1, 1, 1, 2, 3, 4, 5, 5]);
});
