import { Subject } from 'rxjs';
import { readAll, Store } from '../../../lib/store/store.interface.js';
import type {
  LockRef,
  Notice,
  SlotDemand,
  Stored,
  StoreObserver,
  TagRequest,
  Write,
} from '../../../lib/store/store.interface.js';
import type { Command } from './connection.js';
import type { Network } from './network.js';
import { entryKey, RemoteLoads } from './remote-loads.js';
import { Subscription } from './subscription.js';
import { AWAY, EVERYTHING, Transport } from './transport.js';
import type { VirtualRuntime } from './virtual-runtime.js';

const tagKey = (tag: string) => `tag ${tag}`;

/** One process's view of the shared store. It promises what `RedisStore` promises, and no more. */
export class RemoteStore extends Store {
  readonly notices$ = new Subject<Notice>();
  readonly transport: Transport;
  readonly subscription: Subscription;
  readonly loads: RemoteLoads;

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
    ids: readonly string[],
    tags: readonly string[],
    onReply: (at: number, text: Stored) => void,
  ) {
    const keys = [...ids.map(entryKey), ...tags.map(tagKey)];
    const isOwed = keys.map((key) => this.transport.owesEviction(key));
    const reply = (texts: Stored[]) =>
      isOwed.forEach((owed, index) => onReply(index, owed ? undefined : texts[index]));
    const texts = this.transport.send('read', (server) => readAll(server, ids, tags));
    (ids.length === 0 ? this.fromTagShard(texts) : texts).then(reply, () => reply([]));
  }

  keepTags(requests: readonly TagRequest[]) {
    const tokens = this.transport.sendSet<TagRequest, Stored>(
      'keepTags',
      requests,
      ({ tag }) => tagKey(tag),
      (sent) => (server) => server.keepTags(sent),
      undefined,
    );
    return this.fromTagShard(tokens);
  }

  tagLogEnd(keepFor: number) {
    return this.transport.send('tagLogEnd', (server) => server.tagLogEnd(keepFor));
  }

  evictedSince(end: string, tags: readonly string[]) {
    return this.transport.send('evictedSince', (server) => server.evictedSince(end, tags));
  }

  /** With one server, the eviction that follows a failed note fails too, and its replay has both. */
  logTags(tags: readonly string[]) {
    return this.transport.send('logTags', (server) => server.logTags(tags));
  }

  /** A write that comes after its deadline does nothing, so it cannot land once it has rejected. */
  set(id: string, write: Write) {
    const deadline = this.now() + this.timeout;
    const command: Command<boolean> = async (server) =>
      server.now() < deadline && (await server.set(id, write), true);
    return this.invalidate('evicted', [id], async () => {
      if (this.transport.owesEviction(entryKey(id))) throw AWAY;
      const isSent = this.transport.state === 'up';
      if (await this.transport.send(`set ${id}`, command).catch(() => false)) return;
      if (isSent) await this.runtime.sleep(deadline - this.now());
      throw AWAY;
    });
  }

  evict(ids: readonly string[]) {
    return this.invalidate('evicted', ids, () => this.sendEviction('evict', ids));
  }

  expire(ids: readonly string[]) {
    return this.invalidate('evicted', ids, () => this.sendEviction('expire', ids));
  }

  evictTags(tags: readonly string[]) {
    return this.invalidate('tag-evicted', tags, () => this.sendEviction('evictTags', tags));
  }

  clear() {
    return this.invalidate('cleared', [''], () => this.sendClear());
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
  private async invalidate(type: Notice['type'], names: readonly string[], send: () => unknown) {
    try {
      await send();
    } catch (error) {
      for (const name of names) this.evictLater(type, name);
      throw error;
    } finally {
      for (const name of names) this.notices$.next({ type, name });
    }
  }

  private fromTagShard<T>(reply: Promise<T>) {
    const { options, random } = this.network;
    if (!options.tagLag) return reply;
    return reply.finally(() => this.runtime.sleep(random.between(0, options.tagLag!)));
  }

  private evictLater(type: Notice['type'], name: string) {
    const { transport } = this;
    if (type === 'cleared') return transport.evictLater(EVERYTHING, () => this.sendClear());
    if (type === 'evicted') {
      return transport.evictLater(entryKey(name), () => this.sendEviction('evict', [name]));
    }
    transport.evictLater(tagKey(name), async () => {
      await this.logTags([name]);
      await this.sendEviction('evictTags', [name]);
    });
  }

  private sendEviction(operation: 'evict' | 'expire' | 'evictTags', names: readonly string[]) {
    return this.transport.send(`${operation} ${names.join()}`, (server) =>
      server[operation](names),
    );
  }

  private sendUnlock(ref: LockRef, token: string) {
    return this.transport.send('unlock', (server) => server.unlock(ref, token));
  }

  /** As on Redis: a pass over the locks, one over the entries, and the notice. Loads go on between. */
  private async sendClear() {
    const { transport } = this;
    await transport.send('clear locks', async (server) => server.loads.locks.clear());
    await transport.send('clear entries', async (server) => server['texts'].clear('entry'));
    await transport.send('announce clear', async (server) =>
      server.notices$.next({ type: 'cleared', name: '' }),
    );
  }
}
