import { CacheUnavailableError } from '../../../lib/errors.js';
import type { StoreObserver } from '../../../lib/store/store.interface.js';
import { type Command, Connection } from './connection.js';
import type { Network } from './network.js';
import type { VirtualRuntime } from './virtual-runtime.js';

const RETRY_EVERY = 200;
/** Stands for every key, while a `clear` is owed. */
export const EVERYTHING = '*';

type Task = () => Promise<unknown>;

/** Knows whether the server is up, brings it back, and then sends it what it missed. */
export class Transport {
  readonly connection: Connection;
  isDegraded = false;
  state: 'up' | 'down' | 'closed' = 'up';
  /** When the state last became `down`, on the scheduler's clock. */
  downSince = 0;
  private readonly evictions = new Map<string, Task>();
  private readonly releases = new Map<string, Task>();
  private isRecovering = false;

  constructor(
    process: string,
    network: Network,
    private readonly runtime: VirtualRuntime,
    timeout: number,
    private readonly observer: StoreObserver,
  ) {
    this.connection = new Connection(process, network, runtime, timeout, (error) => {
      if (this.state === 'up') this.downSince = network.scheduler.now;
      this.state = 'down';
      this.degrade(error);
    });
  }

  /** Rejects at once if the server is known to be away. */
  send<T>(name: string, command: Command<T>) {
    return this.state === 'up' ? this.connection.send(name, command) : Promise.reject(AWAY);
  }

  /**
   * Sends one command for a set. A member gets `unknown` if that fails, or if its eviction is owed:
   * what the server says of it cannot be believed until then.
   */
  async sendSet<Member, Reply>(
    name: string,
    members: readonly Member[],
    keyOf: (member: Member) => string,
    command: (members: Member[]) => Command<Reply[]>,
    unknown: Reply,
  ) {
    const isSent = members.map((member) => !this.owesEviction(keyOf(member)));
    const sent = members.filter((_, index) => isSent[index]);
    const replies = sent.length > 0 ? await this.send(name, command(sent)).catch(() => null) : null;
    let next = 0;
    return isSent.map((wasSent) => (wasSent && replies ? (replies[next++] as Reply) : unknown));
  }

  owesEviction(key: string) {
    return this.evictions.size > 0 && (this.evictions.has(key) || this.evictions.has(EVERYTHING));
  }

  evictLater(key: string, task: Task) {
    this.evictions.set(key, task);
    this.degrade(AWAY);
  }

  releaseLater(token: string, task: Task) {
    this.releases.set(token, task);
    void this.recover();
  }

  close() {
    this.state = 'closed';
    this.connection.failAll(AWAY);
  }

  private degrade(error: CacheUnavailableError) {
    if (this.isDegraded || this.state === 'closed') return;
    this.isDegraded = true;
    this.observer.degraded(error);
    void this.recover();
  }

  private async recover() {
    if (this.isRecovering) return;
    this.isRecovering = true;
    while (this.state !== 'closed' && (this.isDegraded || this.releases.size > 0)) {
      await this.runtime.sleep(RETRY_EVERY);
      if (this.state === 'down') await this.probe();
      await replay(this.evictions);
      await replay(this.releases);
      if (!this.isDegraded || this.state !== 'up' || this.evictions.size > 0) continue;
      this.isDegraded = false;
      this.observer.recovered();
    }
    this.isRecovering = false;
  }

  private async probe() {
    const [reply] = await Promise.allSettled([this.connection.send('probe', async () => {})]);
    if (reply.status === 'fulfilled' && this.state === 'down') this.state = 'up';
  }
}

export const AWAY = new CacheUnavailableError('The server is away.');

/** A task that was replaced while it ran stays, as its key was evicted again. */
function replay(tasks: Map<string, Task>) {
  return Promise.allSettled(
    Array.from(tasks, async ([name, task]) => {
      await task();
      if (tasks.get(name) === task) tasks.delete(name);
    }),
  );
}
