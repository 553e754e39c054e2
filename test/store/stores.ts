import { formatEnvelope } from '../../lib/values/envelope.serializer.js';
import { NodeRuntime, randomId, type Runtime } from '../../lib/runtime/runtime.js';
import { createStore } from '../../lib/store/create-store.js';
import { TOKEN_PREFIX_LENGTH } from '../../lib/store/load-store.interface.js';
import type { ClaimRequest, Hold } from '../../lib/store/load-store.interface.js';
import { nameOfKey } from '../../lib/runtime/store-name.js';
import type { EntryAction, Notice, Store } from '../../lib/store/store.interface.js';
import { uniqueNamespace } from '../support/app.js';

export const LONG = 600_000;
export const YEAR_2100 = 4_102_444_800_000;
const MARKER = 'marker';

/** A store with nothing in it, and what another process hears of it. */
export async function openStore(redis: string, runtime: Runtime = new NodeRuntime()) {
  const options = { namespace: uniqueNamespace(), redisTimeout: 30_000, maxBytes: 2 ** 26 };
  const observer = { degraded() {}, recovered() {}, fault() {} };
  const create = (subscribe: boolean) =>
    createStore(redis, { ...options, subscribe }, observer, runtime);
  const store = create(false);
  const listener = redis === 'in-process' ? store : create(true);
  await Promise.all([store.open(), listener.open()]);

  const heard: Notice[] = [];
  let onMarker = () => {};
  listener.notices$.subscribe((notice) => {
    if (notice.name === MARKER) onMarker();
    else heard.push(notice);
  });
  return {
    store,
    /** Every notice since the last call. They come in order, so a marker shows that all have come. */
    async notices() {
      const arrived = new Promise<void>((resolve) => (onMarker = resolve));
      await Promise.all([store.evict([MARKER]), arrived]);
      return heard.splice(0);
    },
    close: () => Promise.all([store.close(), listener.close()]),
  };
}

export const evict = (store: Store, ids: string[], action?: EntryAction) =>
  store.evict(ids.map(nameOfKey), action);

export const stamp = async (store: Store, name: string, keepFor = LONG) =>
  (await store.loads.stamp(new Map([[name, keepFor]]))).get(name)!;

export const renew = (store: Store, holds: Hold[], keepFor: number) =>
  store.loads.commit(
    holds.map((hold) => ({ hold, process: 'p', step: { action: 'renew', keepFor } })),
  );

export function envelope(writeId = randomId()) {
  const times = { loadedAt: 0, expiresAt: YEAR_2100, loadDuration: 1, expired: false };
  return formatEnvelope({ ...times, writeId, kind: 'value', tags: [], payload: '["é\\n"]' });
}

export function claimRequest(request: Partial<ClaimRequest>): ClaimRequest {
  const tokenPrefix = randomId().slice(0, TOKEN_PREFIX_LENGTH);
  return {
    id: 'a',
    mode: 'lock',
    seen: '',
    process: 'p',
    tokenPrefix,
    lease: LONG,
    awaited: [],
    ...request,
  };
}
