import { beforeAll, describe, expect, it } from '@jest/globals';
import type { CacheGuardOptions } from 'nestjs-cache-guard';
import { execFileSync } from 'node:child_process';
import { mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { startApp } from '../support/app.js';
import { gate, times, until } from '../support/async.js';
import { onCleanUp } from '../support/cleanup.js';
import { freePort, HOST, RedisServer } from '../support/redis-server.js';
import { RedisCluster, startOneShard, startSentinel } from '../support/topologies.js';
import { ACL } from '../topology/acl.js';
import { failure, run, start } from './command.js';
import { runHere } from './in-process.js';

const SHOP = ['--namespace', 'shop', '--timeout', '30s'];

async function startShop(redis: CacheGuardOptions['redis'], keys: string[] = []) {
  const app = await startApp({ redis, namespace: 'shop', defaults: { ttl: '1h' } });
  await Promise.all(keys.map((key) => app.cache.set(key, 'the value')));
  return app;
}

const asShop = ({ url }: RedisServer) => url.replace('//', '//shop:secret@');
const addUser = ({ admin }: RedisServer, rules: string[]) =>
  admin.call('acl', 'setuser', 'shop', ...rules);

describe('on one server, as the user in the manual', () => {
  let server: RedisServer;
  const shop = (...args: string[]) => runHere([...SHOP, ...args], asShop(server));

  beforeAll(async () => {
    server = await RedisServer.start();
    await addUser(server, ACL.basic);
  });

  async function open(keys?: string[]) {
    await server.admin.flushall();
    return startShop(server.url, keys);
  }

  it('lists keys of every kind, reads no value, and prints no control character', async () => {
    const odd = 'x\x1b[2J\x9b\u202e\n';
    const { cache } = await open(['a*b', 'axb', '~a', odd, 'long'.repeat(99)]);
    await cache.set('a*c', 1, { scope: 'acme' });

    const { byName } = await server.commandsDuring(async () => {
      expect((await shop('keys')).out.sort()).toEqual([
        '"x\\u001b[2J\\u009b\\u202e\\n"',
        expect.stringMatching(/^\(a long key, stored as ~#[\w-]+\)$/),
        'a*b',
        'a*c  (scope acme)',
        'axb',
        '~a',
      ]);
    });
    expect([byName.mget, byName.get, byName.scan]).toEqual([undefined, undefined, 1]);

    const { out, err } = await shop('keys', 'a*', '--json');
    expect(out.sort()).toEqual(['{"key":"a*b","scope":null}', '{"key":"a*c","scope":"acme"}']);
    expect(err).toContain('stored as hashes: 1');
  });

  it('takes a closed pipe for no error', async () => {
    await open(['a']);
    const { child, code, err } = start([...SHOP, 'keys'], server.url);
    child.stdout.destroy();
    expect([await code, await err]).toEqual([0, '']);
  });

  it('expires and inspects a key in its scope', async () => {
    const { cache } = await open(['a']);
    await cache.set('a', 'the value', { scope: 'acme', tags: ['~t\u202e'], staleIfError: true });

    await cache.set('b', 1, { scope: 'acme', tags: 'gone' });
    await cache.evictTags('gone');

    const err = expect.stringContaining('1 of 2 matched nothing.');
    const expired = ['Expired a  (scope acme)', 'No entry for c  (scope acme)'];
    expect(await shop('expire', 'a', 'c', '--scope', 'acme')).toMatchObject({ out: expired, err });
    const inspected = await shop('inspect', 'c', 'b', 'a', '--scope', 'acme');
    const out = inspected.out.join('\n');
    expect(out).toMatch(/evicted by +gone\n.*state +stale\n.*tags +"~t\\u202e"$/s);
    expect(inspected.err).toContain('1 of 3 matched nothing.');
    expect(out).not.toContain('the value');
    expect(await cache.inspect('a')).toMatchObject({ state: 'fresh' });
  });

  it("evicts from the application's memory too, and says which key had no entry", async () => {
    const { cache } = await open(['a']);
    const read = () => cache.getOrLoad('a', async () => 'new', { memoryTtl: '1h' });
    expect(await read()).toBe('the value');
    const out = ['Evicted a', 'No entry for b'];
    const err = expect.stringContaining('1 of 2 matched nothing.');
    expect(await run([...SHOP, 'evict', 'a', 'b'], asShop(server))).toEqual({ out, err, code: 0 });
    await until(async () => (await read()) === 'new');
  });

  describe('given what it has printed', () => {
    const LONG = 'long'.repeat(99);
    const KEYS = ['plain', 'a b', '"a b"', 'f("x")', '--yes', 'redis://a', 'x\n\u202e', '~a', LONG];
    const ENTRIES = [null, 'acme', 'north "east"'].flatMap((scope) =>
      KEYS.map((key) => ({ key, scope })),
    );

    async function fill() {
      const { cache } = await open();
      for (const { key, scope } of ENTRIES) await cache.set(key, 1, { scope, staleIfError: true });
      const states = () =>
        Promise.all(
          ENTRIES.map(async ({ key, scope }) => (await cache.inspect(key, { scope })).state),
        );
      return { cache, states };
    }

    it('takes each line of keys, as text or as JSON', async () => {
      const { states } = await fill();
      const [{ out: lines }, { out: json }] = [await shop('keys'), await shop('keys', '--json')];
      expect([lines.length, json.length]).toEqual([ENTRIES.length, ENTRIES.length]);

      const { out } = await shop('inspect', '--json', ...lines, ...json, 'none');
      const found = out.map((row) => JSON.parse(row).state);
      // The line of `a b` is also the text of another key, so it finds two.
      expect(found).toEqual([...Array(2 * ENTRIES.length + 1).fill('fresh'), 'missing']);
      expect(await shop('expire', ...json)).toMatchObject({ err: '' });
      expect(await states()).toEqual(ENTRIES.map(() => 'stale'));
      expect(await shop('evict', ...lines)).toMatchObject({ err: '' });
      expect(await states()).toEqual(ENTRIES.map(() => 'missing'));
    });

    it('still takes a key that looks like such a line, and leaves other scopes alone', async () => {
      const { states } = await fill();
      await shop('evict', '"a b"', LONG, '--scope', 'acme');
      const after = await states();
      expect(ENTRIES.filter((_, at) => after[at] === 'missing')).toEqual(
        ['a b', '"a b"', LONG].map((key) => ({ key, scope: 'acme' })),
      );
    });

    it('takes the tags that inspect shows', async () => {
      const { cache } = await open(['other']);
      await cache.set('a', 1, { tags: 'a b' });
      await cache.set('b', 1, { tags: LONG });
      const { out } = await shop('inspect', 'a', 'b');
      const tags = out.flatMap((line) => /^ +tags +(.*)/.exec(line)?.[1] ?? []);
      expect(await shop('evict-tag', ...tags)).toMatchObject({ err: '' });
      expect([await cache.peek('a'), await cache.peek('b')]).toEqual([undefined, undefined]);
    });
  });

  it('evicts a tag that a running load learns only from its result', async () => {
    const { cache } = await open();
    await cache.set('a', 1, { tags: ['t'] });
    const query = gate<string>();
    const call = cache.getOrLoad('list', query.pass, { resultTags: () => ['t'] });
    await query.reached;
    expect(await shop('evict-tag', 't', 'u')).toMatchObject({
      out: ['Evicted the tag t', 'No live entry had the tag u'],
      err: expect.stringContaining('1 of 2 matched nothing.'),
    });
    query.open('old');
    await call;
    expect([await cache.peek('a'), await cache.peek('list')]).toEqual([undefined, undefined]);
  });

  it('does not clear without a terminal or --yes', async () => {
    const { cache } = await open(['a']);
    expect(await run([...SHOP, 'clear'], server.url)).toEqual(failure(2, /Add --yes/));
    expect(await cache.peek('a')).toBeDefined();
  });

  it('fails in a mistyped namespace', async () => {
    await open(['a']);
    const result = await run(['evict', 'a', '--namespace', 'shpo'], server.url);
    expect(result).toEqual(failure(3, /shpo holds no entries/));
  });

  it('fails on a wrong password, and does not show it', async () => {
    const result = await run([...SHOP, 'keys'], asShop(server).replace('secret', 'hunter2'));
    expect(result).toEqual(failure(1, /refused the credentials/));
    expect(result.err).not.toContain('hunter2');
  });
});

it('fails on a frozen server, and on one that has gone', async () => {
  const server = await RedisServer.start();
  const evict = () => run(['evict', 'a', '--timeout', '100ms'], server.url);
  server.freeze();
  expect(await evict()).toEqual(failure(1, /unavailable/));
  await server.kill();
  expect(await evict()).toEqual(failure(1, /ECONNREFUSED/));
});

it("lists and clears a whole Cluster, given a node's URL", async () => {
  const cluster = await RedisCluster.start();
  const rules = [...ACL.basic, ...ACL.cluster, '~app:shop:{*', '&app:shop:*'];
  for (const node of cluster.nodes) await addUser(node, rules);
  const keys = [0, 1, 2].map((primary) => cluster.keyOn(primary)).sort();
  const { cache } = await startShop(cluster.client({ keyPrefix: 'app:' }), keys);
  const shop = (node: number, ...args: string[]) =>
    run([...SHOP, '--key-prefix', 'app:', ...args], asShop(cluster.nodes[node]!));

  expect((await shop(0, 'keys')).out.sort()).toEqual(keys);
  expect(await shop(2, 'clear', '--yes')).toMatchObject({ code: 0, err: '' });
  expect(await times(3, (at) => cache.peek(keys[at]!))).toEqual([undefined, undefined, undefined]);
});

it('evicts keys of different slots on a one-shard endpoint', async () => {
  const server = await startOneShard();
  await addUser(server, ACL.basic);
  const { cache } = await startShop(server.url, ['a', 'b']);
  expect((await run([...SHOP, 'evict', 'a', 'b'], asShop(server))).code).toBe(0);
  expect([await cache.peek('a'), await cache.peek('b')]).toEqual([undefined, undefined]);
});

it('finds the primary through a Sentinel', async () => {
  const { primary, sentinels, options } = await startSentinel();
  await startShop(primary.url, ['a']);
  const { out } = await run([...SHOP, 'keys', '--sentinel', options.name], sentinels[0]!.url);
  expect(out).toEqual(['a']);
});

it('trusts a private certificate authority only with --ca', async () => {
  const folder = mkdtempSync(join(tmpdir(), 'cache-guard-'));
  onCleanUp(() => rmSync(folder, { recursive: true }));
  const [cert, key] = [join(folder, 'cert.pem'), join(folder, 'key.pem')];
  const request = 'req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256 -subj /CN=test';
  const rest = ['-addext', `subjectAltName=IP:${HOST}`, '-out', cert, '-keyout', key];
  execFileSync('openssl', [...request.split(' '), ...rest], { stdio: 'ignore' });
  let port = 0;
  const server = await RedisServer.start({
    config: async () => [
      `tls-port ${(port = await freePort())}`,
      `tls-cert-file "${cert}"`,
      `tls-key-file "${key}"`,
      `tls-ca-cert-file "${cert}"`,
    ],
  });
  await startShop(server.url, ['a']);

  const url = `rediss://${HOST}:${port}`;
  const args = [...SHOP, 'keys', '--cert', cert, '--cert-key', key];
  expect(await run(args, url)).toEqual(failure(1, /give --ca/));
  expect((await run([...args, '--ca', cert], url)).out).toEqual(['a']);
});
