import { Subject } from 'rxjs';
import { readAll, Store } from '../../../lib/store/store.interface.js';
import type {
  Notice,
  SlotDemand,
  Stored,
  StoreObserver,
  EntryAction,
  Write,
} from '../../../lib/store/store.interface.js';
import { nameOfKey } from '../../../lib/runtime/store-name.js';
import type { Command } from './connection.js';
import { AWAY } from './link.js';
import type { Network } from './network.js';
import { RemoteLoads } from './remote-loads.js';
import type { Server } from './server.js';
import { Subscription } from './subscription.js';
import { EVERYTHING, Transport } from './transport.js';
import type { VirtualRuntime } from './virtual-runtime.js';

/** One process's view of the shared store. It promises what `RedisStore` promises, and no more. */
export class RemoteStore extends Store {
  readonly notices$ = new Subject<Notice>();
  readonly transport: Transport;
  readonly subscription: Subscription;
  readonly loads: RemoteLoads;

  constructor(
    process: string,
    private readonly network: Network,
    protected override readonly runtime: VirtualRuntime,
    private readonly timeout: number,
    observer: StoreObserver,
  ) {
    super(runtime);
    this.transport = new Transport(process, network, runtime, timeout, observer);
    this.subscription = new Subscription(network, runtime, (notice) => this.notices$.next(notice));
    this.loads = new RemoteLoads(this.transport, () => this.pollDelay());
  }

  get isListening() {
    return this.subscription.isListening;
  }

  get isDegraded() {
    return this.transport.isDegraded;
  }

  async open() {}

  close() {
    this.subscription.lose(Infinity);
    this.transport.close();
  }

  now() {
    return this.runtime.now();
  }

  read(
    names: readonly string[],
    ids: readonly string[],
    onReply: (at: number, text: Stored) => void,
  ) {
    const members = [
      ...names.map((name) => ({ name })),
      ...ids.map((id) => ({ name: nameOfKey(id), id })),
    ];
    const texts = this.transport.sendEach<{ name: string; id?: string }, Stored>(
      () => 'read',
      members,
      ({ name }) => name,
      (sent) => (store) =>
        readAll(
          store,
          sent.flatMap(({ id }) => id ?? []),
          sent.flatMap(({ name, id }) => (id === undefined ? name : [])),
        ),
      undefined,
    );
    texts.forEach((reply, index) => void reply.then((text) => onReply(index, text)));
  }

  /** A write that comes after its deadline does nothing, so it cannot land once it has rejected. */
  set(id: string, write: Write) {
    const deadline = this.now() + this.timeout;
    const command: Command<boolean> = async (store) =>
      store.now() < deadline && (await store.set(id, write), true);
    return this.invalidate([nameOfKey(id)], async (name) => {
      if (this.transport.owesEviction(name)) throw AWAY;
      const link = this.transport.to(name);
      const isSent = link.state === 'up';
      if (await link.sendEviction(`set ${id}`, command).catch(() => false)) return;
      if (isSent) await this.runtime.sleep(deadline - this.now());
      throw AWAY;
    });
  }

  evict(names: readonly string[], entries: EntryAction = 'evict') {
    return this.invalidate(names, (name) => this.sendEviction(name, entries));
  }

  async evictOnce(names: readonly string[]) {
    const results = await Promise.allSettled(names.map((name) => this.sendEviction(name, 'evict')));
    for (const name of names) this.notices$.next({ type: 'evicted', name });
    return names.filter((_, index) => results[index]!.status === 'rejected');
  }

  async clear() {
    try {
      await this.sendClear();
    } catch (error) {
      this.transport.evictLater(EVERYTHING, () => this.sendClear());
      throw error;
    } finally {
      this.notices$.next({ type: 'cleared', name: '' });
    }
  }

  async lock(name: string, token: string, lease: number, waiter?: string) {
    const isSent = this.transport.home.state === 'up';
    try {
      const reply = await this.transport.home.send('lock', (to) =>
        to.lock(name, token, lease, waiter),
      );
      if (reply.status === 'won') return reply;
      return { ...reply, retryIn: Math.min(reply.retryIn, this.pollDelay()) };
    } catch (error) {
      if (isSent) this.transport.releaseLater(token, () => this.sendUnlock(name, token));
      throw error;
    }
  }

  extend(name: string, token: string, lease: number) {
    return this.transport.home.send('extend', (store) => store.extend(name, token, lease));
  }

  unlock(name: string, token: string) {
    return this.sendUnlock(name, token).catch((error) => {
      this.transport.releaseLater(token, () => this.sendUnlock(name, token));
      throw error;
    });
  }

  record(...args: Parameters<Store['record']>) {
    const [name, , beside] = args;
    const link = beside === undefined ? this.transport.home : this.transport.to(beside);
    return link.send(`record ${name}`, (store) => store.record(...args));
  }

  async announce(topic: string, text: string) {
    const link = this.transport.links.find(({ state }) => state === 'up');
    if (!link || !this.network.options.hasNotices) return false;
    return link.send(`announce ${topic}`, (to) => to.announce(topic, text)).catch(() => false);
  }

  override async syncIntents(hold: string[], drop: string[], lease: number) {
    const name = `hold ${hold.length} intents and drop ${drop.length}`;
    const news = await this.transport.home.send(name, async (_, to) =>
      to.syncIntents(hold, drop, lease),
    );
    const server = this.network.servers[0]!;
    // Without notices a process looks for ever. The looks that would find nothing are left out, so
    // that the fleet comes to rest.
    const isLook = hold.length + drop.length === 0;
    if (isLook && !this.network.options.hasNotices && server.intents.size === 0) {
      await new Promise<void>((resolve) => server.onIntent.push(() => this.runtime.soon(resolve)));
    }
    return news;
  }

  syncSlots(demand: SlotDemand) {
    const name = `slots using ${demand.using}, wanting ${demand.urgent}+${demand.lazy}`;
    return this.transport.home.send(name, (store) => store.syncSlots(demand));
  }

  /** Whatever kind fails, an eviction is owed in its place. This process hears of it either way. */
  private async invalidate(names: readonly string[], send: (name: string) => Promise<void>) {
    const results = await Promise.allSettled(names.map(send));
    const failed = names.filter((_, index) => results[index]!.status === 'rejected');
    for (const name of failed)
      this.transport.evictLater(name, () => this.sendEviction(name, 'evict'));
    for (const name of names) this.notices$.next({ type: 'evicted', name });
    if (failed.length > 0) throw AWAY;
  }

  private sendEviction(name: string, entries: EntryAction) {
    const link = this.transport.to(name);
    return link.sendEviction(`${entries} ${name}`, (store) => store.evict([name], entries));
  }

  private sendUnlock(name: string, token: string) {
    return this.transport.home.send('unlock', (store) => store.unlock(name, token));
  }

  /** As on Redis: a pass over the entries, one over the stamps, and the notice. Loads go on between. */
  private async sendClear() {
    const { links, home } = this.transport;
    const toAll = (name: string, action: (server: Server) => void) =>
      Promise.all(links.map((link) => link.sendEviction(name, async (_, to) => action(to))));
    if (links.some(({ state }) => state !== 'up')) throw AWAY;
    const beginLedgers = () => toAll('begin the ledger', (server) => server.beginLedger());
    await beginLedgers();
    await toAll('clear each entry', (server) => server.delete('entry'));
    await beginLedgers();
    await toAll('evict each name with a stamp', (server) => server.sweepStamps());
    await beginLedgers();
    await home.send('announce clear', async (store) =>
      store.notices$.next({ type: 'cleared', name: '' }),
    );
  }
}
