import type { Notice, StoreObserver } from '../../store.interface.js';
import { Keyspace } from '../keyspace.js';
import type { RedisSource } from '../redis-source.js';
import { Backlog } from './backlog.js';
import { Connection } from './connection.js';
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
      sweep: (shard, droppedAt) => shardSweep.run(shard, droppedAt),
    });
    this.transport = new Transport(this.connection, this.backlog, observer, {
      timeout: options.redisTimeout,
      probeKey: this.keys.key('fleet', 'probe'),
    });
    const shardSweep = new ShardSweep(this.connection, this.transport, this.keys);
    this.reader = new Reader(this.connection, this.transport, this.backlog);
    this.sender = new SetSender(this.connection, this.transport, this.backlog);
    this.subscriber = new Subscriber(this.connection, this.keys.channel, {
      deliver: (notice) => owner.deliver(notice),
      fault: (error) => observer.fault(error),
      isDegraded: () => this.transport.isDegraded,
    });
  }

  get isListening(): boolean {
    return this.subscriber.isListening;
  }

  async open(): Promise<void> {
    await this.transport.open();
    if (this.options.subscribe) await this.subscriber.start();
  }

  close(): Promise<void> {
    this.subscriber.close();
    return this.transport.close();
  }
}
