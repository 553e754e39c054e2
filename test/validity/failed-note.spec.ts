import { expect, it } from '@jest/globals';
import { read, recovered, start, UNAVAILABLE } from '../outage/helpers.js';
import { PATIENT, uniqueNamespace } from '../support/app.js';
import { gate } from '../support/async.js';
import { RedisServer } from '../support/redis-server.js';

it('an eviction that the ledger cannot note rejects, and is sent again', async () => {
  const redis = await RedisServer.start();
  const allow = (...rules: string[]) => redis.admin.call('acl', 'setuser', 'writer', ...rules);
  await allow('on', '>secret', '~*', '&*', '+@all');
  const options = { ...PATIENT, namespace: uniqueNamespace() };
  const reader = await start(redis.url, options);
  const writer = await start(redis.url.replace('//', '//writer:secret@'), options);
  const [policy, slow] = [{ resultTags: () => ['row:1'] }, gate<string>()];
  const early = reader.cache.getOrLoad('list', slow.pass, policy);
  await slow.reached;

  await allow('-zadd');
  await expect(writer.cache.evictTags('row:1')).rejects.toMatchObject(UNAVAILABLE);
  slow.open('old');
  await early;
  await allow('+zadd');
  await recovered(writer);

  expect(await read(reader, 'list', 'new', policy)).toBe('new');
});
