import type { Notice, StoreObserver } from '../../store.interface.js';
import { Keyspace } from '../keyspace.js';
import type { RedisSource } from '../redis-source.js';
import { Backlog } from './backlog.js';
import { Connection } from './connection.js';
import { ContinuityCheck } from './continuity-check.js';
import { Reader } from './reader.js';
import { SetSender } from './set-sender.js';
import { ShardSweep } from './shard-sweep.js';
import { Subscriber } from './subscriber.js';
import { Transport } from './transport.js';

export interface LinkOptions {
  readonly namespace: string;
  readonly redisTimeout: number;
  readonly subscribe: boolean;
}

interface Owner {
  deliver(notice: Notice): void;
  /** Sends a `clear` that had to wait for an outage. */
  clear(): Promise<unknown>;
}

/** All that gets commands to Redis and notices from it, whatever they mean. */
export class Link {
  readonly connection: Connection;
  readonly keys: Keyspace;
  readonly backlog: Backlog;
  readonly transport: Transport;
  readonly reader: Reader;
  readonly sender: SetSender;
  private readonly subscriber: Subscriber;
  private readonly continuity: ContinuityCheck;

  constructor(
    source: RedisSource,
    private readonly options: LinkOptions,
    observer: StoreObserver,
    owner: Owner,
  ) {
    this.connection = new Connection(source);
    this.keys = new Keyspace(this.connection.keyPrefix, options.namespace);
    this.backlog = new Backlog(this.connection, {
      clear: () => owner.clear(),
      sweep: async (shard, droppedAt) => {
        const isDone = await shardSweep.run(shard, droppedAt);
        if (isDone) await this.continuity.count(shard);
        return isDone;
      },
    });
    this.transport = new Transport(this.connection, this.backlog, observer, {
      timeout: options.redisTimeout,
      probeKey: this.keys.key('fleet', 'probe'),
      onBack: (key) => this.continuity.recheck(key),
    });
    const shardSweep = new ShardSweep(this.connection, this.transport, this.keys);
    this.continuity = new ContinuityCheck(this.connection, this.transport, this.keys, {
      sweep: (shard, since) => shardSweep.run(shard, since),
      cleared: () => owner.deliver({ type: 'cleared', name: '' }),
      replaced: (shard) => this.subscriber.follow(shard),
    });
    this.reader = new Reader(this.connection, this.transport, this.backlog, this.continuity);
    this.sender = new SetSender(this.connection, this.transport, this.backlog, (key) =>
      this.countEviction(key),
    );
    this.subscriber = new Subscriber(this.connection, this.keys.channel, {
      deliver: (notice) => {
        if (!this.continuity.hear(notice)) owner.deliver(notice);
      },
      fault: (error) => observer.fault(error),
      isDegraded: () => this.transport.isDegraded,
    });
  }

  get isListening(): boolean {
    return this.subscriber.isListening;
  }

  /** Must follow each eviction, so that a server that has lost it is not believed. */
  countEviction(key: string): Promise<void> {
    return this.continuity.count(this.connection.shardOf(key), key);
  }

  /** The same for a `clear`, on every primary. */
  async countClear(): Promise<void> {
    await Promise.all(this.connection.knownShards().map((shard) => this.continuity.count(shard)));
  }

  /** On a Cluster, through the primary of the subscription, as that one is known to answer. */
  async publish(message: string): Promise<boolean> {
    const { connection, transport, subscriber, keys } = this;
    await transport.open().catch(() => {});
    const address = subscriber.isListening ? subscriber.shard : connection.shardOf(keys.channel);
    const { node, state, watch } = transport.shards.at(address);
    if (!transport.isOpen || state === 'down' || !node) return false;
    return watch.add(connection.send('publish', [keys.channel, message], node)).then(
      () => true,
      () => false,
    );
  }

  async open(): Promise<void> {
    await this.transport.open();
    // A store that does not subscribe may keep only locks, so it checks a server when it must.
    if (!this.options.subscribe) return;
    await this.subscriber.start();
    await this.continuity.start();
  }

  async listen(): Promise<void> {
    await this.transport.open();
    await this.subscriber.start();
  }

  close(): Promise<void> {
    this.subscriber.close();
    this.continuity.close();
    return this.transport.close();
  }
}
