import type { CacheUnavailableError } from '../../../lib/errors.js';
import type { StoreObserver } from '../../../lib/store/store.interface.js';
import type { Command } from './connection.js';
import { AWAY, Link } from './link.js';
import type { Network } from './network.js';
import type { VirtualRuntime } from './virtual-runtime.js';

const RETRY_EVERY = 200;
/** Stands for every name, while a `clear` is owed. */
export const EVERYTHING = '*';

type Task = () => Promise<unknown>;

/** Sends each command to its shard, brings shards back, and then sends them what they missed. */
export class Transport {
  readonly links: Link[];
  /** To the shard that has the users' locks, the slots, the records and the intents. */
  readonly home: Link;
  isDegraded = false;
  isClosed = false;
  /** The backlog, by name and by token. */
  private readonly evictions = new Map<string, Task>();
  private readonly releases = new Map<string, Task>();
  private isRecovering = false;

  constructor(
    process: string,
    private readonly network: Network,
    private readonly runtime: VirtualRuntime,
    timeout: number,
    private readonly observer: StoreObserver,
  ) {
    this.links = network.servers.map(
      (_, shard) => new Link(process, shard, network, runtime, timeout, (it) => this.degrade(it)),
    );
    this.home = this.links[0]!;
  }

  to(name: string) {
    return this.links[this.network.shardOf(name)]!;
  }

  /**
   * Sends one command to each shard of a set. A member gets `unknown` if that fails, or if its
   * eviction is owed: what the server says of it cannot be believed until then.
   */
  sendEach<Member, Reply>(
    label: (members: Member[]) => string,
    members: readonly Member[],
    nameOf: (member: Member) => string,
    command: (members: Member[]) => Command<Reply[]>,
    unknown: Reply,
  ) {
    const links = members.map(nameOf).map((name) => !this.owesEviction(name) && this.to(name));
    const replies: Promise<Reply>[] = members.map(() => Promise.resolve(unknown));
    for (const link of this.links) {
      const indexes = [...members.keys()].filter((index) => links[index] === link);
      if (indexes.length === 0) continue;
      const part = indexes.map((index) => members[index]!);
      const sent = link.send(label(part), command(part));
      indexes.forEach((index, at) => {
        replies[index] = sent.then(
          (all) => all[at] as Reply,
          () => unknown,
        );
      });
    }
    return replies;
  }

  owesEviction(name: string) {
    return this.evictions.size > 0 && (this.evictions.has(name) || this.evictions.has(EVERYTHING));
  }

  evictLater(name: string, task: Task) {
    this.evictions.set(name, task);
    this.degrade(AWAY);
  }

  releaseLater(token: string, task: Task) {
    this.releases.set(token, task);
    void this.recover();
  }

  close() {
    this.isClosed = true;
    for (const link of this.links) link.close();
  }

  private degrade(error: CacheUnavailableError) {
    if (this.isDegraded || this.isClosed) return;
    this.isDegraded = true;
    this.observer.degraded(error);
    void this.recover();
  }

  private async recover() {
    if (this.isRecovering) return;
    this.isRecovering = true;
    while (!this.isClosed && (this.isDegraded || this.releases.size > 0)) {
      await this.runtime.sleep(RETRY_EVERY);
      await Promise.all(this.links.map((link) => link.state === 'down' && link.probe()));
      await replay(this.evictions);
      await replay(this.releases);
      const isUp = this.links.every(({ state }) => state === 'up');
      if (!this.isDegraded || !isUp || this.evictions.size > 0) continue;
      this.isDegraded = false;
      this.observer.recovered();
    }
    this.isRecovering = false;
  }
}

/** A task that was replaced while it ran stays, as its name was evicted again. */
function replay(tasks: Map<string, Task>) {
  return Promise.allSettled(
    Array.from(tasks, async ([name, task]) => {
      await task();
      if (tasks.get(name) === task) tasks.delete(name);
    }),
  );
}
