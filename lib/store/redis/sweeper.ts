import { performance } from 'node:perf_hooks';
import { randomId } from '../../runtime/runtime.js';
import { nameOfKey } from '../../runtime/store-name.js';
import type { Keys, Kind } from './keyspace.js';
import type { Ledgers } from './ledgers.js';
import { allOf, type Link } from './link/link.js';
import type { Shard } from './link/shard.js';
import { BEGIN_SWEEP, FINISH_SWEEP } from './scripts/fleet.js';

const SCAN_COUNT = 1_000;
/** What PTTL answers for a key that does not exist. */
const NO_KEY = -2;

/** The one primary that is emptied, and what is done at each step there. */
interface Only {
  readonly shard: Shard;
  readonly isOwn: (slot: number) => boolean;
  readonly onStep: () => Promise<unknown>;
}

/** Walks a namespace's keys, in steps too small to block a server: to list them, or to delete them. */
export class Sweeper {
  private readonly token = randomId();

  constructor(
    private readonly link: Link,
    private readonly ledgers: Ledgers,
  ) {}

  /** The entries' names, a page at a time and in no order. As with SCAN, one may come twice. */
  async *entries(): AsyncGenerator<string[]> {
    for (const shard of await this.link.pingPrimaries()) {
      for await (const page of this.scan(shard, 'entry')) {
        if (page.length > 0) yield page.map((key) => this.link.keys.nameIn(key));
      }
    }
  }

  async isEmpty(): Promise<boolean> {
    return (await this.entries().next()).done === true;
  }

  async has(kind: 'entry' | 'tag', name: string): Promise<boolean> {
    const { link } = this;
    const key = link.keys.key(kind, name);
    const ttl = await link.send(key, 'read', () => link.connection.send('pttl', [key]));
    return Number(ttl) !== NO_KEY;
  }

  /**
   * Deletes the entries and stamps of every primary, or of one.
   *
   * A load cannot be stored across the start of a ledger. So the ledgers begin anew first, and again
   * after each step during which a load could read an old entry. Stamps go after the entries: what
   * was built meanwhile from an old entry depends on one, on whichever shard it is stored.
   */
  async empty(only?: Only): Promise<void> {
    const { link, ledgers } = this;
    // It is tried again and again. While a primary is away, it must not stop loads on the others.
    if (!only) await link.pingPrimaries();
    const ledgerKeys = link.keys.ledgers(only?.isOwn);
    await ledgers.begin(ledgerKeys, 'always');
    await this.forEachPage('entry', only, (keys) => this.unlink(keys));
    await ledgers.begin(ledgerKeys, 'always');
    const noted = new Set<string>();
    // With notes, or a load that has just read such an entry would take a new stamp.
    for (const kind of ['tag', 'stamp'] as const) {
      await this.forEachPage(kind, only, async (keys) => {
        const names = keys.map((key) => link.keys.nameIn(key));
        for (const key of keys) noted.add(link.keys.ledgerBeside(key));
        allOf(await ledgers.evict(kind === 'tag' ? names : names.map(nameOfKey), 'sweep'));
      });
    }
    // This drops those notes, so that `settleTime` does not apply.
    await ledgers.begin([...noted], 'always');
  }

  /**
   * Empties one primary in place of evictions that it has lost, or that were dropped while it was
   * away. Every process may ask for that, and any sweep that began after `since` does for all of
   * them. Resolves to false while another process sweeps.
   */
  async sweep(shard: Shard, since: number): Promise<boolean> {
    const { link, token } = this;
    const isOwn = await link.slotsOf(shard);
    // On the shard itself, so that no other need be up. Every process finds the same.
    const lock = link.keys.firstIn('sweep', isOwn);
    if (!lock) return false;
    const marks: Keys = [lock, `${lock}:began`];
    // An age, not a time: the clock of this very server is the only one that is compared.
    const onStep = (): Promise<string | number> =>
      link.run(BEGIN_SWEEP, marks, [token, Math.floor(performance.now() - since)], 'read');
    const began = await onStep();
    if (began === 'done' || began === 'busy') return began === 'done';
    await this.empty({ shard, isOwn, onStep });
    await link.run(FINISH_SWEEP, marks, [token, began, link.keys.channel], 'read');
    return true;
  }

  private async forEachPage(
    kind: Kind,
    only: Only | undefined,
    act: (keys: string[]) => Promise<unknown>,
  ): Promise<void> {
    const walk = async (shard: Shard): Promise<void> => {
      for await (const keys of this.scan(shard, kind)) {
        await Promise.all([act(keys), only?.onStep()]);
      }
    };
    if (only) return walk(only.shard);
    const { length } = await Promise.all((await this.link.pingPrimaries()).map(walk));
    // A key escapes one pass if its slot moves to a primary that the pass has been through.
    if (length > 1) await Promise.all((await this.link.pingPrimaries()).map(walk));
  }

  private async unlink(keys: string[]): Promise<void> {
    const { link } = this;
    const sent = [];
    while (keys.length > 0) {
      const part = keys.splice(0, link.connection.keysPerCommand);
      sent.push(link.send(part[0]!, 'read', () => link.connection.send('unlink', part)));
    }
    await Promise.all(sent);
  }

  /** A step may find no key. */
  private async *scan(shard: Shard, kind: Kind): AsyncGenerator<string[]> {
    let cursor = '0';
    do {
      const args = [cursor, 'MATCH', this.link.keys.pattern(kind), 'COUNT', SCAN_COUNT];
      const [next, keys] = await this.link.sendTo<[string, string[]]>(shard, 'scan', args);
      yield keys;
      cursor = next;
    } while (cursor !== '0');
  }
}
