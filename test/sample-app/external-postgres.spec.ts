import { beforeAll, expect, it } from '@jest/globals';
import { times, until } from '../support/async.js';
import { PostgresServer } from '../support/postgres-server.js';
import { run, serve } from './program.js';

const SLOW = 240_000;
const APP = 'sample-app/main.ts';

let postgres: PostgresServer;
let DATABASE_URL: string;
let outage: RegExp;

beforeAll(async () => {
  postgres = await PostgresServer.start();
  DATABASE_URL = postgres.url.replace('postgres@', 'postgres:secret@');
  outage = new RegExp(`PostgreSQL at 127.0.0.1:${postgres.port} does not answer \\(.+\\)`, 'g');
});

async function get(url: string) {
  const response = await fetch(url);
  return { status: response.status, body: (await response.json()) as any };
}

function fire(origin: string, plan: object) {
  const headers = { 'Content-Type': 'application/json' };
  return fetch(`${origin}/runs`, { method: 'POST', headers, body: JSON.stringify(plan) });
}

const lastLine = (report: string) => JSON.parse(report.trim().split('\n').at(-1)!);

it(
  'the app says that it waits for a PostgreSQL that is unreachable, and starts once it is there',
  async () => {
    await postgres.kill();
    const app = run([APP], { DATABASE_URL });
    await app.printed(/Waiting for it. Start it, or correct DATABASE_URL/);
    expect(app.output()).not.toContain('Open http');

    await postgres.restart();

    const [, origin] = await app.printed(/Open (http:\S+) /);
    expect((await get(`${origin}/products/7`)).body.id).toBe(7);
    expect(app.output().match(outage)).toHaveLength(1);
    expect(app.output()).not.toContain('secret');
  },
  SLOW,
);

it(
  'the app ends, and says why, if PostgreSQL turns it down',
  async () => {
    const app = run([APP], { DATABASE_URL: DATABASE_URL.replace('/postgres?', '/typo?') });
    expect(await app.exited).toBe(1);
    expect(app.output()).toContain('database "typo" does not exist. Check DATABASE_URL');
    expect(app.output()).not.toContain('secret');
  },
  SLOW,
);

it(
  'a PostgreSQL that stops during a run is named once, and the app recovers by itself',
  async () => {
    const app = await serve(APP, { DATABASE_URL });
    const plan = { scenario: 'stampede', variant: 'unguarded', requests: 300 };
    const before = (await get(`${app.origin}/stats`)).body.queries;
    const report = (await fire(app.origin, plan)).text();
    await until(async () => (await get(`${app.origin}/stats`)).body.queries > before + 5);

    await postgres.kill();

    expect(lastLine(await report)).toEqual({ trouble: 'database' });
    expect((await get(`${app.origin}/status`)).body).toEqual({ trouble: 'database' });
    expect((await get(`${app.origin}/sale/2`)).body.id).toBe(2);
    for (const answer of await times(5, (n) => get(`${app.origin}/products/${n + 10}`))) {
      expect(answer).toMatchObject({ status: 503, body: { code: 'DATABASE_UNAVAILABLE' } });
    }

    await postgres.restart();

    expect((await get(`${app.origin}/products/10`)).body.id).toBe(10);
    const again = await fire(app.origin, { scenario: 'avalanche', requests: 20 });
    expect(lastLine(await again.text())).toMatchObject({ variant: 'batched', answered: 20 });
    expect(app.output().match(outage)).toHaveLength(1);
    expect(app.output()).toContain('PostgreSQL answers again.');
    expect(app.output()).not.toContain('secret');
  },
  SLOW,
);
