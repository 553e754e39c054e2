import { beforeAll, describe, expect, it } from '@jest/globals';
import type { RedisOptions } from 'ioredis';
import { execFileSync } from 'node:child_process';
import { mkdtempSync, readFileSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { changes, expectEveryFeature, read, start, startPair } from '../outage/helpers.js';
import { until } from '../support/async.js';
import { onCleanUp } from '../support/cleanup.js';
import { HOST, RedisServer } from '../support/redis-server.js';
import { Relay } from '../support/relay.js';

function scratchDirectory() {
  const directory = mkdtempSync(join(tmpdir(), 'cache-guard-'));
  onCleanUp(() => rmSync(directory, { recursive: true }));
  return directory;
}

function selfSigned() {
  const directory = scratchDirectory();
  const request = `req -x509 -newkey rsa:2048 -nodes -days 1 -keyout key -out cert -subj /CN=redis`;
  execFileSync('openssl', [...request.split(' '), '-addext', `subjectAltName=IP:${HOST}`], {
    cwd: directory,
    stdio: 'pipe',
  });
  return { key: readFileSync(join(directory, 'key')), cert: readFileSync(join(directory, 'cert')) };
}

let redis: RedisServer;
beforeAll(async () => void (redis = await RedisServer.start()));

async function expectWorking(source: Parameters<typeof startPair>[0]) {
  const [a, b] = await startPair(source);
  await expectEveryFeature(a, b);
  // Only a notice can reach the other app's memory.
  await read(b, 'kept', 'old', { memoryTtl: '10m' });
  await a.cache.evict('kept');
  await until(async () => (await read(b, 'kept', 'new', { memoryTtl: '10m' })) === 'new');
  expect([...a.logs, ...b.logs]).toEqual([]);
}

describe('every feature works', () => {
  it.each<RedisOptions>([
    { enableAutoPipelining: true },
    { lazyConnect: true },
    { enableOfflineQueue: false },
    { lazyConnect: true, enableOfflineQueue: false },
    { keyPrefix: 'p[re]*fix:', enableAutoPipelining: true },
    { stringNumbers: true },
    { db: 3 },
  ])('on a borrowed client with %j', (options) => expectWorking(() => redis.client(options)));

  it('on `host:port`', () => expectWorking(() => `${HOST}:${redis.port}`));

  it('on a Unix socket', async () => {
    const path = join(scratchDirectory(), 'redis.sock');
    await RedisServer.start({ config: [`unixsocket ${path}`] });
    await expectWorking(() => path);
  });
});

describe('TLS', () => {
  it('serves every feature, and a certificate that is not trusted is refused', async () => {
    // Not every build of Redis has TLS, so it ends in front of the server.
    const { key, cert } = selfSigned();
    const { port } = await Relay.start(redis, { key, cert });
    await expectWorking(() => ({ host: HOST, port, tls: { ca: cert } }));

    const app = await start(`rediss://${HOST}:${port}`);
    expect(await read(app, 'key', 'loaded')).toBe('loaded');
    expect(changes(app)).toEqual(['degraded']);
    expect(app.logs[0]?.message).toMatch(/self.signed certificate/);
  });

  it('names the host to the server, on every connection, unless it is an address', async () => {
    const { key, cert } = selfSigned();
    const names: string[] = [];
    const SNICallback = (name: string, done: (error: null) => void) => (
      names.push(name),
      done(null)
    );
    const { port } = await Relay.start(redis, { key, cert, SNICallback });
    const namesFrom = async (source: Parameters<typeof start>[0]) => {
      await (await start(source)).close();
      return names.splice(0);
    };
    const tls = { rejectUnauthorized: false };

    expect(await namesFrom({ host: 'localhost', port, tls })).toEqual(['localhost', 'localhost']);
    expect(await namesFrom({ host: HOST, port, tls })).toEqual([]);
    const named = { host: 'localhost', port, tls: { ...tls, servername: 'own' } };
    expect(await namesFrom(named)).toEqual(['own', 'own']);
    expect(await namesFrom(`rediss://localhost:${port}`)).toContain('localhost');
  });
});

describe('`keyPrefix`', () => {
  it('keeps two apps of one namespace apart: entries, locks, notices and `clear`', async () => {
    const server = await RedisServer.start();
    const on = (keyPrefix: string) =>
      start(server.client({ keyPrefix }), { namespace: 'shop', redisTimeout: '10s' });
    const [a, b] = [await on('*:'), await on('b:')];
    expect(await read(a, 'key', 'a')).toBe('a');
    expect(await read(b, 'key', 'b')).toBe('b');
    for (const { locks } of [a, b]) expect(await locks.tryAcquire('lock')).not.toBeNull();

    await a.cache.clear();
    expect((await server.admin.keys('*[yk]')).sort()).toEqual([
      '*:shop:{lock}:lock',
      'b:shop:{key}:entry',
      'b:shop:{lock}:lock',
    ]);
    expect((await server.admin.pubsub('CHANNELS')).sort()).toEqual([
      '*:shop:{notices}:fleet',
      'b:shop:{notices}:fleet',
    ]);
  });
});
