import { expect } from '@jest/globals';
import {
  expectCaching,
  expectEveryFeature,
  expectKept,
  expectNeverOld,
} from '../outage/helpers.js';
import { forkFleet, read, recovered, start, startPair } from '../outage/helpers.js';
import { overlapping } from '../outage/overlapping.js';
import { PATIENT } from '../support/app.js';
import { until } from '../support/async.js';
import type { RedisServer } from '../support/redis-server.js';
import { cutOff, isPrimary, startSentinel } from '../support/topologies.js';

const subscribers = async ({ admin }: RedisServer) => {
  const [channel] = (await admin.pubsub('CHANNELS', '*:fleet')) as string[];
  return channel ? Number((await admin.pubsub('NUMSUB', channel))[1]) : 0;
};

const open = (options: object) => start(options, { namespace: 'shop', ...PATIENT });

/** A replica that has all that was written so far, and gets nothing more. */
async function withReplicaCutOff() {
  const { options, primary, replica, sentinels } = await startSentinel();
  const app = await open(options);
  await read(app, 'key', 'old', { tags: ['tag'] });
  await app.cache.evict('another');
  await cutOff(replica, primary);
  const failOver = async () => {
    await sentinels[0]!.admin.call('sentinel', 'failover', options.name);
    const record = () => replica.admin.get('shop:{record-0}:fleet');
    await until(async () => (await record())?.startsWith(await replica.runId()));
  };
  return { app, options, replica, failOver };
}

overlapping('Sentinel', (it) => {
  it('serves every feature, and a wrong password is a boot error', async () => {
    const { options, primary } = await startSentinel();
    const [a, b] = await startPair(() => options);
    await expectEveryFeature(a, b);

    await primary.admin.call('acl', 'setuser', 'shop', 'on', '>right');
    const boot = start({ ...options, username: 'shop', password: 'wrong' });
    await expect(boot).rejects.toThrow(/refused the credentials/);
  });

  it.each([
    ['is killed', 'kill', {}],
    // A borrowed client has to be told by its owner to leave a frozen primary.
    ['freezes', 'freeze', { failoverDetector: true }],
  ] as const)('fails no read when the primary %s, and follows it', async (_, fault, advised) => {
    const fleet = await forkFleet(2);
    const { options, primary, replica } = await startSentinel({ downAfter: 1_500 });
    await fleet.start([{ own: options }, { borrow: { ...options, ...advised } }]);

    await primary[fault]();
    await fleet.degraded();
    await until(() => isPrimary(replica));
    await fleet.expectWell();
    await until(async () => (await subscribers(replica)) === 2);
  });

  it('leaves a primary that still answers when a failover is ordered, and keeps the cache', async () => {
    const { app, options, replica, failOver } = await withReplicaCutOff();
    await failOver();
    await until(async () => (await subscribers(replica)) === 1);
    await expectKept(app);
    await expectKept(await open(options));
    await expectCaching(app, 'cold');
    expect(await replica.admin.keys('*{cold}:entry')).toHaveLength(1);
  });

  it('serves nothing evicted after a failover to a replica that lagged', async () => {
    const { app, replica, failOver } = await withReplicaCutOff();
    await app.cache.evict('key');
    expect(await replica.admin.exists('shop:{key}:entry')).toBe(1);
    await failOver();
    await expectNeverOld(app);
  });

  it('gets past a frozen Sentinel, at boot and afterwards', async () => {
    const { options, sentinels, primary } = await startSentinel({ sentinels: 2 });
    sentinels[0]!.freeze();
    const app = await start(options);
    await recovered(app);
    await expectCaching(app);
    await until(async () => (await subscribers(primary)) === 1);

    await primary.admin.call('client', 'kill', 'type', 'normal');
    await until(async () => (await read(app, 'key', 1), app.cache.peek('key')));
  });
});
