import { fetchJson } from './api.js';
import { count, find } from './dom.js';

const REFRESH_MS = 2_000;

/** The settings that the app last gave. */
export let setUp;
let onChange;

/** Keeps the footer true, as the app may be restarted with other settings under an open page. */
export async function watchSetUp(listener) {
  await refreshSetUp();
  onChange = listener;
  const later = () => setTimeout(() => refreshSetUp().then(later), REFRESH_MS);
  later();
}

export async function refreshSetUp() {
  // An app that is away is reported when the user fires.
  const latest = await fetchJson('/set-up').catch(() => setUp);
  if (JSON.stringify(latest) === JSON.stringify(setUp)) return;
  setUp = latest;
  const { store, connections, latencyMs, maxConcurrentLoads } = setUp;
  find('footer').textContent =
    `Entries in ${store}, ${connections} database connections, ${count(latencyMs)} ms added to each query, ` +
    `maxConcurrentLoads: ${maxConcurrentLoads}. Only the queries of a run’s own requests count.`;
  onChange?.();
}
