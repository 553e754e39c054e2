import type { CacheInspection } from '../read/inspect.js';
import { originalOf } from '../runtime/store-name.js';
import { quoted } from './terminal.js';

/** A tag as `evict-tag` takes it: its text, or its hash if only that is stored. */
export function tagOf(name: string): string {
  return originalOf(name)?.text ?? name;
}

export function formatInspection(inspection: CacheInspection): string[] {
  const { state, loading, age, freshFor, bytes, loadDuration, tags, version } = inspection;
  const rows = {
    state,
    loading: loading ? 'yes' : 'no',
    age: formatTime(age),
    'fresh for': freshFor ? formatTime(freshFor) : undefined,
    size: bytes && `${bytes} bytes`,
    'load took': formatTime(loadDuration),
    tags: tags?.map(quoted).join(' '),
    'built on': inspection.dependsOn?.map(quoted).join(' '),
    version: version && quoted(version),
  };
  return Object.entries(rows).flatMap(([label, text]) =>
    text ? `  ${label.padEnd(10)} ${text}` : [],
  );
}

const UNITS = { d: 86_400_000, h: 3_600_000, min: 60_000, s: 1_000 };

function formatTime(time: number | undefined): string | undefined {
  if (time === undefined) return undefined;
  const [unit, length] = Object.entries(UNITS).find(([, each]) => time >= each) ?? ['ms', 1];
  return `${Number((time / length).toFixed(1))} ${unit}`;
}
