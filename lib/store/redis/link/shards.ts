import type { Connection } from './connection.js';
import { Shard } from './shard.js';

/** The primaries that commands have been sent to, by address. */
export class Shards {
  private readonly byAddress = new Map<string, Shard>();

  constructor(
    private readonly connection: Connection,
    private readonly timeout: number,
  ) {}

  get all(): Iterable<Shard> {
    return this.byAddress.values();
  }

  get failed(): Shard[] {
    return [...this.all].filter((shard) => shard.state !== 'up');
  }

  of(key: string): Shard {
    return this.at(this.connection.shardOf(key));
  }

  at(address: string): Shard {
    let shard = this.byAddress.get(address);
    if (!shard) {
      shard = new Shard(this.timeout, () => this.connection.nodeOf(address));
      this.byAddress.set(address, shard);
    }
    return shard;
  }
}
