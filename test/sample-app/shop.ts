import { jest } from '@jest/globals';
import { createApp } from '../../sample-app/app.js';
import { ProductRepository } from '../../sample-app/products/product.repository.js';
import { readSettings } from '../../sample-app/settings.js';
import { gate } from '../support/async.js';
import { onCleanUp } from '../support/cleanup.js';

export type Shop = Awaited<ReturnType<typeof startShop>>;

/** The sample app in this process, with a way to send it requests. */
export async function startShop(env: NodeJS.ProcessEnv & { DATABASE_URL: string }) {
  const settings = readSettings({ QUERY_LATENCY_MS: '0', REDIS_TIMEOUT_MS: '10000', ...env });
  const app = await createApp({ ...settings, DATABASE_URL: env.DATABASE_URL }, { logger: false });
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
  return { app, request, send, get: (path: string) => send('GET', path) };
}

/** Holds each read of a product in a shop after its query, until the gate opens. */
export function holdReads(...shops: Shop[]) {
  const held = gate();
  for (const { app } of shops) {
    const repository = app.get(ProductRepository);
    const find = repository.find.bind(repository);
    const spy = jest.spyOn(repository, 'find');
    spy.mockImplementation((id) => find(id).then((row) => held.pass().then(() => row)));
    onCleanUp(() => (held.open(), spy.mockRestore()));
  }
  return held;
}
