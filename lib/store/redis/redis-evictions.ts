import { CacheConfigError, type CacheUnavailableError } from '../../errors.js';
import { idInName, nameOfKey } from '../../runtime/store-name.js';
import { noticeOfEviction } from '../store.interface.js';
import type { EntryAction, Notice, Write } from '../store.interface.js';
import type { Ledgers } from './ledgers.js';
import type { Keys } from './link/connection.js';
import { writeInTime } from './link/deadline.js';
import type { Link } from './link/link.js';
import { evictionPending, isFailure } from './link/set-sender.js';
import { sweep, unlink } from './link/sweep.js';
import { EVICT, NOTIFY, SET } from './scripts/entries.js';
import { randomPrefix } from './scripts/script.js';

/** Evictions on Redis. One that fails is queued, and this process hears of it either way. */
export class RedisEvictions {
  constructor(
    private readonly link: Link,
    private readonly ledgers: Ledgers,
    private readonly deliver: (notice: Notice) => void,
  ) {}

  async evict(names: readonly string[], action: EntryAction): Promise<void> {
    this.conclude(names, await this.send(names, action));
  }

  async evictOnce(names: readonly string[]): Promise<string[]> {
    const replies = await this.send(names, 'evict');
    for (const name of names) this.deliver(noticeOfEviction(name));
    return names.filter((_, index) => isFailure(replies[index]));
  }

  async set(id: string, { text, keepFor }: Write): Promise<void> {
    const { transport, backlog, keys: keyspace } = this.link;
    const name = nameOfKey(id);
    const keys = this.keysOf(name);
    const count = (key: string): Promise<void> => this.link.countEviction(key);
    const send = (deadline: number): Promise<unknown> =>
      transport.run(
        SET,
        keys,
        [keyspace.channel, this.ledgers.willNote(), name, id, deadline, keepFor, text],
        'write',
        count,
      );
    const write = async (): Promise<unknown> => {
      if (backlog.hasPendingEviction(keys[0])) throw evictionPending();
      // What is not sent cannot land late, so it rejects at once.
      if (!transport.accepts(keys[0], 'write')) return send(0);
      return writeInTime(transport.clock, transport.timeout, send);
    };
    this.conclude([name], [await write().catch((error: unknown) => error)]);
  }

  async clear(): Promise<void> {
    try {
      await this.sendClear();
    } catch (error) {
      // It could never succeed, and this process would go without Redis for good.
      if (error instanceof CacheConfigError) throw error;
      this.link.backlog.addClear();
      this.link.transport.startRecovery(error as CacheUnavailableError);
      throw error;
    } finally {
      this.deliver({ type: 'cleared', name: '' });
    }
  }

  /**
   * Entries go first, and then the stamps of their keys. A load that begins during the first pass
   * can still read an old entry, and what it builds from that depends on such a stamp.
   */
  async sendClear(): Promise<void> {
    const { keys, connection, transport } = this.link;
    await transport.open();
    // It is tried again and again. While a primary is away, it must not stop loads on the others.
    await transport.pingPrimaries();
    await this.ledgers.beginAnew();
    await sweep(keys.pattern('entry'), transport, (found) => unlink(found, connection, transport));
    await this.ledgers.beginAnew();
    let hasNotes = false;
    // With notes, or a load that has just read such an entry would take a new stamp.
    await sweep(keys.pattern('stamp'), transport, async (stamps) => {
      const names = stamps.map((key) => nameOfKey(keys.nameIn(key)));
      const failure = (await this.send(names, 'keep')).find(isFailure);
      if (failure) throw failure;
      hasNotes ||= names.length > 0;
    });
    // This drops those notes, so that `settleTime` does not apply.
    if (hasNotes) await this.ledgers.beginAnew();
    await this.link.countClear();
    await transport.run(
      NOTIFY,
      [keys.key('fleet', 'probe')],
      [keys.channel, 'cleared', ''],
      'read',
    );
  }

  private async send(names: readonly string[], action: EntryAction): Promise<unknown[]> {
    const { sender, transport, keys } = this.link;
    if (transport.isNew) await transport.open().catch(() => {});
    const access = action === 'expire' ? 'write' : 'read';
    return sender.send(
      {
        script: EVICT,
        access,
        shared: [keys.channel, this.ledgers.willNote(), action, randomPrefix()],
        isEviction: true,
        isCounted: true,
      },
      names.map((name) => ({ keys: this.keysOf(name), args: [name, idInName(name) ?? ''] })),
    );
  }

  /** Whatever kind of eviction has failed, a plain one is queued in its place. */
  private conclude(names: readonly string[], replies: unknown[]): void {
    names.forEach((name, index) => {
      if (!isFailure(replies[index])) return;
      this.link.backlog.addEviction(this.keysOf(name)[0], async () => {
        const [reply] = await this.send([name], 'evict');
        if (isFailure(reply)) throw reply;
      });
    });
    const failure = replies.find(isFailure);
    if (failure) this.link.transport.startRecovery(failure);
    for (const name of names) this.deliver(noticeOfEviction(name));
    if (failure) throw failure;
  }

  private keysOf(name: string): Keys {
    const { keys } = this.link;
    const [id, stamp] = [idInName(name), keys.stampOf(name)];
    const ledger = this.ledgers.beside(stamp);
    return id === undefined ? [stamp, ledger] : [...keys.entryAndLock(id), stamp, ledger];
  }
}
