// Loaded with --import before the compiler. It edits one module as that is read, and no file.

import { register } from 'node:module';
import { isMainThread } from 'node:worker_threads';

if (isMainThread) register(import.meta.url);

const { file, from, to } = JSON.parse(process.env.MUTATION);

export async function load(url, context, nextLoad) {
  const loaded = await nextLoad(url, context);
  if (!url.endsWith(`/lib/${file}`)) return loaded;
  return { ...loaded, source: String(loaded.source).replace(from, () => to) };
}
