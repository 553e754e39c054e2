import { jest } from '@jest/globals';
import { createApp } from '../../sample-app/app.js';
import { Run } from '../../sample-app/live/run.js';
import { SCENARIOS } from '../../sample-app/live/scenarios.js';
import { ProductRepository } from '../../sample-app/products/product.repository.js';
import { readSettings } from '../../sample-app/settings.js';
import { gate, sleep } from '../support/async.js';
import { onCleanUp } from '../support/cleanup.js';
import { PATIENT } from './program.js';

export type Shop = Awaited<ReturnType<typeof startShop>>;

/** The sample app in this process, with a way to send it requests. */
export async function startShop(env: NodeJS.ProcessEnv & { DATABASE_URL: string }) {
  const given = readSettings({ QUERY_LATENCY_MS: '0', ...PATIENT, ...env });
  const settings = { ...given, DATABASE_URL: env.DATABASE_URL };
  const app = await createApp(settings, { logger: false });
  onCleanUp(() => app.close());
  await app.listen(0, '127.0.0.1');
  const origin = await app.getUrl();
  const request = (method: string, path: string, body?: unknown, signal?: AbortSignal) =>
    fetch(origin + path, {
      method,
      headers: { 'Content-Type': 'application/json' },
      body: JSON.stringify(body),
      signal,
    });
  const send = async (method: string, path: string, body?: unknown) => {
    const response = await request(method, path, body);
    return { status: response.status, body: (await response.json()) as any };
  };
  /** The lines of a run's report. */
  const fire = async (plan: object): Promise<any[]> => {
    const report = await (await request('POST', '/runs', plan)).text();
    return report
      .split('\n')
      .filter(Boolean)
      .map((line) => JSON.parse(line));
  };
  /** The same, with something done once the run is ready, and just before its crowd comes. */
  const fireWith = async (plan: object, act: () => Promise<unknown>) => {
    const watched = jest.spyOn(Run.prototype as any, 'fire');
    watched.mockImplementation(async function (this: any, ...args) {
      watched.mockRestore();
      await (acted = act());
      return this.fire(...args);
    });
    let acted: Promise<unknown> | undefined;
    const lines = await fire(plan).finally(() => watched.mockRestore());
    if (!acted) throw new Error(`The run never began: ${JSON.stringify(lines.at(-1))}`);
    await acted;
    return lines;
  };
  return { app, settings, request, send, fire, fireWith, get: (path: string) => send('GET', path) };
}

/** Makes each crowd of this test file come within a tenth of a second, with its event halfway. */
export function shortenScenarios() {
  for (const scenario of SCENARIOS) {
    scenario.arrivalMs = 100;
    if (scenario.event) scenario.event.atMs = 50;
  }
}

/** Holds each read of a product in a shop after its query, until `open`. */
export function holdReads(...shops: Shop[]) {
  const arrival = gate();
  let isOpen = false;
  const open = () => void (isOpen = true);
  for (const { app } of shops) {
    const repository = app.get(ProductRepository);
    const find = repository.find.bind(repository);
    const spy = jest.spyOn(repository, 'find').mockImplementation(async (id) => {
      const row = await find(id);
      void arrival.pass();
      // A timer wakes it. A load that the test's HTTP response woke would not be stored.
      while (!isOpen) await sleep(5);
      return row;
    });
    onCleanUp(() => (open(), spy.mockRestore()));
  }
  return { reached: arrival.reached, open };
}
