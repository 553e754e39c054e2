import { LRUCache } from 'lru-cache';
import { Batcher } from '../runtime/batcher.js';
import type { Runtime } from '../runtime/runtime.js';
import { readAll, type Store } from '../store/store.interface.js';
import type { Telemetry } from '../telemetry/telemetry.js';
import { inSets, type Validity } from '../validity/validity.js';
import { namesOf, rowsName, tableName } from './names.js';
import { MOST_ROWS, NOTICE_CODE } from './schema.js';

/** A changed row, or with no `change` a whole table. `mark` stands for its transaction. */
export type Note = readonly [mark: string, source: string, change: string | null];

/** Writers tell the fleet what they have evicted, this often at most. */
export const ANNOUNCE_AFTER = 20;
const KEEP_READER_FOR = 86_400_000;
const EVICTED = 'pg evicted';
const readersOf = (source: string): string => rowsName(source, 'readers');

/** What a trigger's notice says, or nothing if it is some other notice. */
export function noteIn(
  notice: Partial<Record<'code' | 'message' | 'detail', string>>,
): Note | undefined {
  if (notice.code !== NOTICE_CODE) return undefined;
  try {
    const [mark, source] = JSON.parse(notice.message!) as unknown[];
    if (typeof mark === 'string' && typeof source === 'string')
      return [mark, source, notice.detail || null];
  } catch {
    // Some other function uses the same code.
  }
  return undefined;
}

/** What the triggers have noted of some transactions. */
export class Writes {
  readonly marks = new Set<string>();
  readonly tables = new Map<string, Set<string> | null>();

  add([mark, source, change]: Note): void {
    this.marks.add(mark);
    const known = this.tables.get(source);
    const isWhole = change === null || known === null || (known?.size ?? 0) > MOST_ROWS;
    this.tables.set(source, isWhole ? null : (known ?? new Set()).add(change));
  }
}

/** The changes to a source's rows, or `null` for the whole table. */
export type Changes = readonly [source: string, changes: ReadonlySet<string> | null];

export interface Parts {
  readonly validity: Validity;
  readonly store: Store;
  readonly runtime: Runtime;
  readonly telemetry: Telemetry;
}

/** Evicts what writes have changed. A table's own name is always enough, and the cheapest. */
export class Evictions {
  /** The transactions whose writers have evicted already. Forgetting one costs a second eviction. */
  readonly done = new LRUCache<string, true>({ max: 10_000 });
  /** Until the outbox is first followed, entries may have been named by another version's rules. */
  isByRow = false;
  private readonly hasReaders = new LRUCache<string, boolean>({
    max: 10_000,
    ttl: 10_000,
    ttlResolution: 0,
  });
  private recent = { since: 0, rows: new Map<string, number>() };
  private unannounced: string[] = [];
  /** Writers that commit together share one eviction. Each learns whether it worked. */
  private readonly own: Batcher<Writes, boolean>;

  constructor(private readonly parts: Parts) {
    this.own = new Batcher(parts.runtime, (all) => this.evictOwn(all));
    parts.store.notices$.subscribe(({ type, name, text = '' }) => {
      if (type !== 'message' || name !== EVICTED) return;
      for (const mark of text.split(' ')) this.done.set(mark, true);
    });
  }

  /** Evicts what this process has committed. `isWhole`: the leader need not do so again. */
  async committed(writes: Writes, isWhole: boolean): Promise<void> {
    if (!(await this.own.add(writes)) || !isWhole) return;
    const { runtime, store } = this.parts;
    const announce = (): void => void store.announce(EVICTED, this.unannounced.splice(0).join(' '));
    if (this.unannounced.length === 0) runtime.after(ANNOUNCE_AFTER, announce);
    for (const mark of writes.marks) {
      this.done.set(mark, true);
      this.unannounced.push(mark);
    }
  }

  /** Marks a table as read. Its own stamp cannot tell, as each eviction of the table deletes it. */
  noteReader(source: string): void {
    if (this.hasReaders.get(source)) return;
    this.hasReaders.set(source, true);
    void this.parts.validity.stampOf(readersOf(source), KEEP_READER_FOR);
  }

  /** Resolves to the sources of which Redis may have missed something. Never rejects. */
  async evict(all: readonly Changes[]): Promise<string[]> {
    const { store, telemetry } = this.parts;
    const unknown = all.flatMap(([it, rows]) => (rows && !this.hasReaders.has(it) ? it : []));
    const stamps = await readAll(store, [], unknown.map(readersOf));
    for (const [at, source] of unknown.entries()) {
      if (stamps[at] !== null) this.hasReaders.set(source, true);
      else if (!this.hasReaders.has(source)) this.hasReaders.set(source, false, { ttl: 1_000 });
    }
    const sourceOf = new Map<string, string>();
    for (const it of all) for (const name of this.namesFor(it)) sourceOf.set(name, it[0]);
    const owed = new Set<string>();
    await inSets([...sourceOf.keys()], async (names) => {
      for (const name of await store.evictOnce(names)) owed.add(sourceOf.get(name)!);
    });
    const tables = [...new Set(sourceOf.values())].filter(
      (it) => it.includes('.') && !owed.has(it),
    );
    if (tables.length > 0) telemetry.evicted({ operation: 'postgres', keys: [], tags: [], tables });
    return [...owed];
  }

  private namesFor([source, changes]: Changes): string[] {
    const now = this.parts.runtime.now();
    if (now - this.recent.since > 1_000) this.recent = { since: now, rows: new Map() };
    const rows = (this.recent.rows.get(source) ?? 0) + (changes?.size ?? 0);
    this.recent.rows.set(source, rows);
    const isByRow = this.isByRow && rows <= MOST_ROWS && this.hasReaders.get(source) !== false;
    return (changes && isByRow && namesOf(source, changes)) || [tableName(source)];
  }

  private async evictOwn(all: Writes[]): Promise<boolean[]> {
    const { validity, telemetry } = this.parts;
    const owed = (await this.evict(all.flatMap(({ tables }) => [...tables]))).map(tableName);
    // The store queues these, so that this process reads no old entry when Redis is back.
    if (owed.length > 0)
      await validity.evict(owed).catch((error) => telemetry.error('evict', error));
    return all.map(() => owed.length === 0);
  }
}
