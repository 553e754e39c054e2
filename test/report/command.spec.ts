import { beforeAll, expect, it } from '@jest/globals';
import { failure, run } from '../cli/command.js';
import { times } from '../support/async.js';
import { startWorker } from '../support/fleet.js';
import { RedisServer } from '../support/redis-server.js';
import { ACL } from '../topology/acl.js';
import type { Commands } from './worker.js';

let server: RedisServer;

beforeAll(async () => {
  server = await RedisServer.start();
  await server.admin.call('acl', 'setuser', 'shop', ...ACL.basic);
  await server.admin.call('acl', 'setuser', 'deaf', ...ACL.basic, 'resetchannels');
});

const urlOf = (user: string) => server.url.replace('//', `//${user}:secret@`);
const report = (user: string, ...flags: string[]) =>
  run(['report', '--namespace', 'shop', '--timeout', '30s', ...flags], urlOf(user));

it('says that no process answered, and writes nothing', async () => {
  await server.admin.flushall();
  expect(await report('shop', '--wait', '100ms')).toEqual(failure(1, /No process answered/));
  expect(await server.admin.dbsize()).toBe(0);
});

it('says that there is no pub/sub', async () => {
  expect(await report('deaf')).toEqual(failure(1, /needs pub\/sub/));
});

it('adds up the fleet, shows the worst method first, and shows no value', async () => {
  const env = { REDIS: urlOf('shop') };
  const fleet = await times(2, () =>
    startWorker<Commands>(new URL('worker.ts', import.meta.url), env),
  );
  for (const { call } of fleet) {
    await call.call('product', 4242, 5);
    await call.call('receipts', 'alice@example.com');
    await call.call('cart', 'alice@example.com', 2);
    await call.evictTags('user:alice@example.com');
  }
  // A process of another release, whose answer has another shape.
  const stranger = server.admin.duplicate();
  stranger.on('pmessage', (_pattern, channel, message) => {
    const [, id] = /^message report (.*)/.exec(message) ?? [];
    if (id) void server.admin.publish(channel, `message report%20${id} {"methods":[{}]}`);
  });
  await stranger.psubscribe('*');

  const [text, json] = await Promise.all([
    report('shop', '--wait', '2s'),
    report('shop', '--wait', '2s', '--json'),
  ]).finally(() => stranger.disconnect());
  expect(text.out).toEqual([
    'METHOD         CALLS  HITS   SPARED  EVICTED MOST BY',
    'Shop.receipts      2    0%  0 loads',
    expect.stringMatching(/^ {2}Not stored \(2x\): Cannot store .*Receipt\. .*types: \[Receipt\]/),
    'Shop.cart          4   50%  2 loads  tag user:* (1x)',
    'Shop.product      10   90%  9 loads',
  ]);
  expect(text).toMatchObject({ code: 0, err: expect.stringMatching(/2 processes.*answers: 1/) });
  expect(json.out.map((line) => JSON.parse(line))).toMatchObject([
    { method: 'Shop.receipts', notStored: [{ count: 2 }] },
    { method: 'Shop.cart', evictedBy: [{ text: 'tag user:*', count: 1 }] },
    { method: 'Shop.product', calls: 10, hitRate: 0.9, loadsSpared: 9 },
  ]);
  expect(JSON.stringify([text, json])).not.toMatch(/alice|example|4242/);
});
