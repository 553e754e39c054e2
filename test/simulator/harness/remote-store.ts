import { Subject } from 'rxjs';
import { noticeOfEviction, readAll, Store } from '../../../lib/store/store.interface.js';
import type {
  LockRef,
  Notice,
  SlotDemand,
  Stored,
  StoreObserver,
  Stamped,
  StampRequest,
  EntryAction,
  Write,
} from '../../../lib/store/store.interface.js';
import { nameOfKey } from '../../../lib/runtime/store-name.js';
import type { Command } from './connection.js';
import type { Network } from './network.js';
import { RemoteLoads } from './remote-loads.js';
import { Subscription } from './subscription.js';
import { AWAY, EVERYTHING, Transport } from './transport.js';
import type { VirtualRuntime } from './virtual-runtime.js';

/** One process's view of the shared store. It promises what `RedisStore` promises, and no more. */
export class RemoteStore extends Store {
  readonly notices$ = new Subject<Notice>();
  readonly transport: Transport;
  readonly subscription: Subscription;
  readonly loads: RemoteLoads;
  readonly intents = undefined;

  constructor(
    process: string,
    private readonly network: Network,
    private readonly runtime: VirtualRuntime,
    private readonly timeout: number,
    observer: StoreObserver,
  ) {
    super();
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

  pollDelay() {
    return this.runtime.jittered(this.isListening ? 1_000 : 80);
  }

  read(
    names: readonly string[],
    ids: readonly string[],
    onReply: (at: number, text: Stored) => void,
  ) {
    const isOwed = [...names, ...ids.map(nameOfKey)].map((name) =>
      this.transport.owesEviction(name),
    );
    const reply = (texts: Stored[]) =>
      isOwed.forEach((owed, index) => onReply(index, owed ? undefined : texts[index]));
    const texts = this.transport.send('read', (server) => readAll(server, ids, names));
    (ids.length === 0 ? this.fromTagShard(texts) : texts).then(reply, () => reply([]));
  }

  stamp(requests: readonly StampRequest[]) {
    const stamps = this.transport.sendSet<StampRequest, Stamped | undefined>(
      'stamp',
      requests,
      ({ name }) => name,
      (sent) => (server) => server.stamp(sent),
      undefined,
    );
    return this.fromTagShard(stamps);
  }

  /** A write that comes after its deadline does nothing, so it cannot land once it has rejected. */
  set(id: string, write: Write) {
    const deadline = this.now() + this.timeout;
    const command: Command<boolean> = async (server) =>
      server.now() < deadline && (await server.set(id, write), true);
    return this.invalidate([nameOfKey(id)], async () => {
      if (this.transport.owesEviction(nameOfKey(id))) throw AWAY;
      const isSent = this.transport.state === 'up';
      if (await this.transport.send(`set ${id}`, command).catch(() => false)) return;
      if (isSent) await this.runtime.sleep(deadline - this.now());
      throw AWAY;
    });
  }

  evict(names: readonly string[], entries: EntryAction = 'evict') {
    return this.invalidate(names, () => this.sendEviction(names, entries));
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

  async lock(ref: LockRef, token: string, lease: number, waiter?: string) {
    const isSent = this.transport.state === 'up';
    try {
      const reply = await this.transport.send('lock', (to) => to.lock(ref, token, lease, waiter));
      if (reply.status === 'won') return reply;
      return { ...reply, retryIn: Math.min(reply.retryIn, this.pollDelay()) };
    } catch (error) {
      if (isSent) this.transport.releaseLater(token, () => this.sendUnlock(ref, token));
      throw error;
    }
  }

  extend(ref: LockRef, token: string, lease: number) {
    return this.transport.send('extend', (server) => server.extend(ref, token, lease));
  }

  unlock(ref: LockRef, token: string) {
    return this.sendUnlock(ref, token).catch((error) => {
      this.transport.releaseLater(token, () => this.sendUnlock(ref, token));
      throw error;
    });
  }

  record(...args: Parameters<Store['record']>) {
    return this.transport.send(`record ${args[0]}`, (server) => server.record(...args));
  }

  syncSlots(demand: SlotDemand) {
    const name = `slots using ${demand.using}, wanting ${demand.urgent}+${demand.lazy}`;
    return this.transport.send(name, (server) => server.syncSlots(demand));
  }

  /** Whatever kind fails, an eviction is owed in its place. This process hears of it either way. */
  private async invalidate(names: readonly string[], send: () => unknown) {
    try {
      await send();
    } catch (error) {
      for (const name of names)
        this.transport.evictLater(name, () => this.sendEviction([name], 'evict'));
      throw error;
    } finally {
      for (const name of names) this.notices$.next(noticeOfEviction(name));
    }
  }

  private fromTagShard<T>(reply: Promise<T>) {
    const { options, random } = this.network;
    if (!options.tagLag) return reply;
    return reply.finally(() => this.runtime.sleep(random.between(0, options.tagLag!)));
  }

  private sendEviction(names: readonly string[], entries: EntryAction) {
    return this.transport.send(`${entries} ${names.join()}`, (server) =>
      server.evict(names, entries),
    );
  }

  private sendUnlock(ref: LockRef, token: string) {
    return this.transport.send('unlock', (server) => server.unlock(ref, token));
  }

  /** As on Redis: a pass over the entries, one over the stamps, and the notice. Loads go on between. */
  private async sendClear() {
    const { transport } = this;
    for (const kind of ['entry', 'stamp']) {
      await transport.send('begin ledger', async (server) => server['ledger'].beginAnew());
      await transport.send(`clear each ${kind}`, async (server) => {
        const { texts } = server['texts'] as any;
        for (const key of [...texts.keys()]) if (key[0] === kind[0]) texts.delete(key);
      });
    }
    await transport.send('announce clear', async (server) =>
      server.notices$.next({ type: 'cleared', name: '' }),
    );
  }
}
