import { EntryBuilder } from '../flight/entry-builder.js';
import { inspect } from '../read/inspect.js';
import { Invalidator } from '../validity/invalidator.js';
import { Tags } from '../validity/stamps.js';
import { Transactions } from '../validity/transactions.js';
import { EnvelopeSerializer } from '../values/envelope.serializer.js';
import { Settings } from '../options/settings.js';
import { CallContext } from '../runtime/call-context.js';
import { NodeRuntime } from '../runtime/node-runtime.js';
import type { RedisStore } from '../store/redis/redis.store.js';
import { originalOf, storeName } from '../runtime/store-name.js';
import { Telemetry } from '../telemetry/telemetry.js';
import type { Invocation } from './arguments.js';
import { EXIT, Failure } from './failure.js';
import { formatHash, formatInspection, formatKey, tagOf } from './format.js';
import { quoted, type Terminal } from './terminal.js';

/** One result, as `--json` gives it and as a person reads it. */
type Row = readonly [data: object, ...lines: string[]];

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
    const rowsOf = (name: string): Row[] => {
      const original = originalOf(name);
      if (original) {
        const { text: key, scope } = original;
        const isWanted = key.startsWith(prefix) && (this.scope === null || scope === this.scope);
        return isWanted ? [[{ key, scope }, formatKey(key, scope)]] : [];
      }
      if (prefix === '' && this.scope === null) return [[{ hash: name }, formatHash(name)]];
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
    const { scope } = this;
    const rows: Row[] = [];
    let isFound = false;
    for (const key of this.given.names) {
      const stored = await inspect(this.store, storeName(key, scope));
      const inspection = { ...stored, tags: stored.tags?.map(tagOf) };
      isFound ||= stored.state !== 'missing';
      const lines = [formatKey(key, scope), ...formatInspection(inspection)];
      rows.push([{ key, scope, ...inspection }, ...lines]);
    }
    if (!isFound) await this.requireEntries();
    await this.print(rows);
  }

  evict(): Promise<void> {
    return this.invalidate('evict', 'Evicted');
  }

  expire(): Promise<void> {
    return this.invalidate('expire', 'Expired');
  }

  async 'evict-tag'(): Promise<void> {
    const tags = this.given.names;
    const found = await Promise.all(
      tags.map((tag) => this.store.listing.has('tag', storeName(tag))),
    );
    await this.invalidator.tags(tags);
    if (!found.includes(true)) await this.requireEntries();
    await this.print(
      tags.map((tag, at) => [
        { tag, found: found[at] },
        `${found[at] ? 'Evicted the tag' : 'No live entry had the tag'} ${quoted(tag)}`,
      ]),
    );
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
    const { scope } = this;
    const keys = this.given.names;
    const found = await Promise.all(
      keys.map((key) => this.store.listing.has('entry', storeName(key, scope))),
    );
    await this.invalidator.keys(operation, keys, scope);
    if (!found.includes(true)) await this.requireEntries();
    await this.print(
      keys.map((key, at) => [
        { key, scope, found: found[at] },
        `${found[at] ? done : 'No entry for'} ${formatKey(key, scope)}`,
      ]),
    );
  }

  /** In a mistyped namespace every command would succeed, and do nothing. */
  private async requireEntries(): Promise<void> {
    // The command itself has worked, even where SCAN is not allowed.
    if (await this.store.listing.isEmpty().catch(() => false)) throw this.emptyNamespace();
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
  // The application may use them, so a tag's eviction that is not logged has failed.
  settings.usesResultTags = true;
  const builder = new EntryBuilder(store, new EnvelopeSerializer(), runtime);
  const tagStore = new Tags(store, runtime);
  const parts = { store, runtime, builder, tagStore, telemetry: new Telemetry() };
  return new Invalidator(parts, settings, new Transactions(new CallContext()));
}
