import { LATEST, parseProgress, progressRecord } from '../postgres/progress.js';
import { type CacheInspection, inspect } from '../read/inspect.js';
import { idInName, nameOfKey, originalOf } from '../runtime/store-name.js';
import type { RedisStore } from '../store/redis/redis.store.js';
import { EvictionSet } from '../validity/eviction-set.js';
import { inSets } from '../validity/validity.js';
import type { Invocation } from './arguments.js';
import { report } from './report.js';
import {
  argumentIn,
  EXIT,
  Failure,
  formatName,
  meaningsOf,
  type Name,
  nameOf,
  quoted,
  storedAs,
  confirm,
  note,
  print,
} from './terminal.js';

const GIVE_A_LINE = 'Each argument is a key in --scope, or a whole line of `keys`.';
const RESTING = 'Polling rests, as no call has needed it lately. The next call catches up first.';

/** One result, as `--json` gives it and as a person reads it. */
type Row = readonly [data: object, ...lines: string[]];

interface Match {
  readonly name: Name;
  readonly found: boolean;
}

/** Each command is the method of its name. */
export class Commands {
  private readonly scope: string | null;

  constructor(
    private readonly store: RedisStore,
    private readonly given: Invocation,
  ) {
    this.scope = given.scope ?? null;
  }

  report(): Promise<void> {
    return report(this.store, this.given);
  }

  async keys(): Promise<void> {
    const [prefix = ''] = this.given.names;
    const count = { entries: 0, shown: 0, hidden: 0 };
    const rowsOf = (stored: string): Row[] => {
      const name = nameOf(stored);
      if ('key' in name) {
        const isInScope = this.scope === null || name.scope === this.scope;
        return name.key.startsWith(prefix) && isInScope ? [[name, formatName(name)]] : [];
      }
      if (prefix === '' && this.scope === null) return [[name, formatName(name)]];
      count.hidden++;
      return [];
    };
    for await (const names of this.store.listing.entries()) {
      const rows = names.flatMap(rowsOf);
      count.entries += names.length;
      count.shown += rows.length;
      if (!(await this.print(rows))) return;
    }

    if (count.entries === 0) throw this.emptyNamespace();
    if (count.shown === 0) {
      const hint = /[*?]/.test(prefix) ? ' A prefix is plain text, not a pattern.' : '';
      await note(`No key matches, of ${count.entries} in the namespace.${hint}`);
    }
    if (count.hidden > 0) {
      await note(`Long keys that may match, but are stored as hashes: ${count.hidden}.`);
    }
  }

  async inspect(): Promise<void> {
    const { shown } = await this.match('entry');
    const rows: Row[] = [];
    for (const { name } of shown) {
      const stored = await inspect(this.store, storedAs(name));
      const inspection = { ...stored, tags: stored.tags?.map(tagOf) };
      rows.push([{ ...name, ...inspection }, formatName(name), ...formatInspection(inspection)]);
    }
    await this.conclude(shown, rows);
  }

  evict(): Promise<void> {
    return this.invalidate('evict', 'Evicted');
  }

  expire(): Promise<void> {
    return this.invalidate('expire', 'Expired');
  }

  async 'evict-tag'(): Promise<void> {
    const { all, shown } = await this.match('tag');
    await inSets(all.map(storedAs), (names) => this.store.evict(names));
    const rows = shown.map(({ name, found }): Row => {
      const tag = 'key' in name ? name.key : name.hash;
      const outcome = found ? 'Evicted the tag' : 'No live entry had the tag';
      return [{ tag, found }, `${outcome} ${quoted(tag)}`];
    });
    await this.conclude(shown, rows);
  }

  async 'evict-calls'(): Promise<void> {
    const [method = '', ...texts] = this.given.names;
    const { scope } = this;
    const [args, evictions] = [texts.map(argumentIn), new EvictionSet()];
    // `true` may have been a boolean or text.
    for (const each of [args, texts]) evictions.addCalls('evict', method, each, scope);
    const { names } = evictions;
    const existing = names.map((name) => {
      const id = idInName(name);
      return this.store.listing.has(id === undefined ? 'tag' : 'entry', id ?? name);
    });
    const found = (await Promise.all(existing)).includes(true);
    await this.store.evict(names);
    const calls = `${quoted(method)}(${[...texts.map(quoted), '...'].join(', ')})`;
    const line = `${found ? 'Evicted' : 'No entry for'} ${calls}`;
    await this.conclude([{ found }], [[{ method, args, scope, found }, line]]);
  }

  async clear(): Promise<void> {
    const { namespace, yes } = this.given;
    const wasEmpty = await this.store.listing.isEmpty();
    const question = `Evict every entry of the namespace ${quoted(namespace)}, in all scopes?`;
    if (!yes && wasEmpty) throw this.emptyNamespace();
    if (!yes && !(await confirm(question))) throw new Failure('Nothing was cleared.');
    await this.store.clear();
    if (wasEmpty) throw this.emptyNamespace();
    await this.print([[{ cleared: namespace }, `Cleared the namespace ${quoted(namespace)}`]]);
  }

  async lag(): Promise<void> {
    const latest = await this.store.record(LATEST);
    const progress = latest && parseProgress(await progressRecord(this.store, latest));
    if (!progress) {
      const namespace = quoted(this.given.namespace);
      throw new Failure(`No process follows PostgreSQL for the namespace ${namespace}.`);
    }
    const lag = Math.max(0, Math.round(this.store.now() - progress.at));
    const line = `Writes to PostgreSQL are evicted up to ${lag} ms ago`;
    await this.print([
      progress.isResting ? [{ lag, resting: true }, line, RESTING] : [{ lag }, line],
    ]);
  }

  /** A key with no entry is evicted too: a process may be loading it, or have it in memory. */
  private async invalidate(operation: 'evict' | 'expire', done: string): Promise<void> {
    const { all, shown } = await this.match('entry');
    await inSets(all.map(storedAs), (ids) => this.store.evict(ids.map(nameOfKey), operation));
    const rows = shown.map(({ name, found }): Row => [
      { ...name, found },
      `${found ? done : 'No entry for'} ${formatName(name)}`,
    ]);
    await this.conclude(shown, rows);
  }

  /** All that the arguments may mean. Of each are shown the meanings that exist, or else the first. */
  private async match(kind: 'entry' | 'tag'): Promise<{ all: Name[]; shown: Match[] }> {
    const look = async (name: Name): Promise<Match> => ({
      name,
      found: await this.store.listing.has(kind, storedAs(name)),
    });
    const fits = (name: Name): boolean => kind === 'entry' || 'hash' in name || name.scope === null;
    const meanings = this.given.names.map((text) => meaningsOf(text, this.scope).filter(fits));
    const matches = await Promise.all(meanings.map((names) => Promise.all(names.map(look))));
    const shown = matches.flatMap((each) => {
      const existing = each.filter(({ found }) => found);
      return existing.length > 0 ? existing : each.slice(0, 1);
    });
    return { all: meanings.flat(), shown };
  }

  /** With a mistyped name or namespace every command would succeed, and do nothing. */
  private async conclude(matches: Pick<Match, 'found'>[], rows: Row[]): Promise<void> {
    const missed = matches.filter(({ found }) => !found).length;
    // The command itself has worked, even where SCAN is not allowed.
    if (missed === matches.length && (await this.store.listing.isEmpty().catch(() => false))) {
      throw this.emptyNamespace();
    }
    await this.print(rows);
    if (missed === 0) return;
    const hint = this.given.command.startsWith('evict-') ? '' : ` ${GIVE_A_LINE}`;
    await note(`${missed} of ${matches.length} matched nothing.${hint}`);
  }

  private emptyNamespace(): Failure {
    const fix = 'Check --namespace, --key-prefix and the database in the URL.';
    const message = `The namespace ${quoted(this.given.namespace)} holds no entries. ${fix}`;
    return new Failure(message, EXIT.emptyNamespace);
  }

  private print(rows: readonly Row[]): Promise<boolean> {
    return print(
      rows.flatMap(([data, ...lines]) => (this.given.json ? JSON.stringify(data) : lines)),
    );
  }
}

/** A tag as `evict-tag` takes it: its text, or its hash if only that is stored. */
function tagOf(name: string): string {
  return originalOf(name)?.text ?? name;
}

function formatInspection(inspection: CacheInspection): string[] {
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
    'evicted by': inspection.evictedBy && quoted(tagOf(inspection.evictedBy)),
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
