import { inspect } from '../read/inspect.js';
import { inSets, Invalidator } from '../validity/invalidator.js';
import { Settings } from '../options/settings.js';
import { CallContext } from '../runtime/call-context.js';
import { NodeRuntime } from '../runtime/node-runtime.js';
import type { RedisStore } from '../store/redis/redis.store.js';
import { Telemetry } from '../telemetry/telemetry.js';
import type { Invocation } from './arguments.js';
import { EXIT, Failure } from './failure.js';
import { formatInspection, tagOf } from './format.js';
import { formatName, meaningsOf, type Name, nameOf, storedAs } from './names.js';
import { quoted, type Terminal } from './terminal.js';

const GIVE_A_LINE = 'Each argument is a key in --scope, or a whole line of `keys`.';

/** One result, as `--json` gives it and as a person reads it. */
type Row = readonly [data: object, ...lines: string[]];

interface Match {
  readonly name: Name;
  readonly found: boolean;
}

/** Each command is the method of its name. */
export class Commands {
  private readonly invalidator: Invalidator;
  private readonly scope: string | null;

  constructor(
    private readonly store: RedisStore,
    private readonly given: Invocation,
    private readonly terminal: Terminal,
  ) {
    this.invalidator = invalidatorOn(store, given);
    this.scope = given.scope ?? null;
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
      await this.terminal.note(`No key matches, of ${count.entries} in the namespace.${hint}`);
    }
    if (count.hidden > 0) {
      await this.terminal.note(
        `Long keys that may match, but are stored as hashes: ${count.hidden}.`,
      );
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
    await this.report(shown, rows);
  }

  evict(): Promise<void> {
    return this.invalidate('evict', 'Evicted');
  }

  expire(): Promise<void> {
    return this.invalidate('expire', 'Expired');
  }

  async 'evict-tag'(): Promise<void> {
    const { all, shown } = await this.match('tag');
    await this.invalidator.tags(all.flatMap((name) => ('key' in name ? name.key : [])));
    const hashes = all.flatMap((name) => ('hash' in name ? name.hash : []));
    if (hashes.length > 0) {
      await this.store.logTags(hashes);
      await this.store.evictTags(hashes);
    }
    const rows = shown.map(({ name, found }): Row => {
      const tag = 'key' in name ? name.key : name.hash;
      const outcome = found ? 'Evicted the tag' : 'No live entry had the tag';
      return [{ tag, found }, `${outcome} ${quoted(tag)}`];
    });
    await this.report(shown, rows);
  }

  async clear(): Promise<void> {
    const { namespace, yes } = this.given;
    const wasEmpty = await this.store.listing.isEmpty();
    const question = `Evict every entry of the namespace ${quoted(namespace)}, in all scopes?`;
    if (!yes && wasEmpty) throw this.emptyNamespace();
    if (!yes && !(await this.terminal.confirm(question))) throw new Failure('Nothing was cleared.');
    await this.invalidator.clear();
    if (wasEmpty) throw this.emptyNamespace();
    await this.print([[{ cleared: namespace }, `Cleared the namespace ${quoted(namespace)}`]]);
  }

  /** A key with no entry is evicted too: a process may be loading it, or have it in memory. */
  private async invalidate(operation: 'evict' | 'expire', done: string): Promise<void> {
    const { all, shown } = await this.match('entry');
    await inSets(all.map(storedAs), (ids) => this.store[operation](ids));
    const rows = shown.map(({ name, found }): Row => [
      { ...name, found },
      `${found ? done : 'No entry for'} ${formatName(name)}`,
    ]);
    await this.report(shown, rows);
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
  private async report(matches: Match[], rows: Row[]): Promise<void> {
    const missed = matches.filter(({ found }) => !found).length;
    // The command itself has worked, even where SCAN is not allowed.
    if (missed === matches.length && (await this.store.listing.isEmpty().catch(() => false))) {
      throw this.emptyNamespace();
    }
    await this.print(rows);
    if (missed === 0) return;
    const hint = this.given.command === 'evict-tag' ? '' : ` ${GIVE_A_LINE}`;
    await this.terminal.note(`${missed} of ${matches.length} matched nothing.${hint}`);
  }

  private emptyNamespace(): Failure {
    const fix = 'Check --namespace, --key-prefix and the database in the URL.';
    const message = `The namespace ${quoted(this.given.namespace)} holds no entries. ${fix}`;
    return new Failure(message, EXIT.emptyNamespace);
  }

  private print(rows: readonly Row[]): Promise<boolean> {
    return this.terminal.print(
      rows.flatMap(([data, ...lines]) => (this.given.json ? JSON.stringify(data) : lines)),
    );
  }
}

function invalidatorOn(store: RedisStore, { server, namespace }: Invocation): Invalidator {
  const runtime = new NodeRuntime();
  const settings = new Settings({ redis: server.url, namespace });
  const [context, telemetry] = [new CallContext(), new Telemetry()];
  return new Invalidator({ settings, store, context, runtime, telemetry });
}
