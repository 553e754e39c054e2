import type { Connection } from './link/connection.js';
import type { Keyspace } from './keyspace.js';
import { scan } from './link/sweep.js';
import type { Transport } from './link/transport.js';

/** What PTTL answers for a key that does not exist. */
const NO_KEY = -2;

/** Says which names a namespace holds. It transfers no values. */
export class KeyListing {
  constructor(
    private readonly keys: Keyspace,
    private readonly connection: Connection,
    private readonly transport: Transport,
  ) {}

  /** The entries' names, a page at a time and in no order. As with SCAN, one may come twice. */
  async *entries(): AsyncGenerator<string[]> {
    await this.transport.open();
    for (const shard of await this.transport.pingPrimaries()) {
      for await (const page of scan(shard, this.keys.pattern('entry'), this.transport)) {
        if (page.length > 0) yield page.map((key) => this.keys.nameIn(key));
      }
    }
  }

  async isEmpty(): Promise<boolean> {
    return (await this.entries().next()).done === true;
  }

  async has(kind: 'entry' | 'tag', name: string): Promise<boolean> {
    const key = this.keys.key(kind, name);
    const ttl = await this.transport.send(key, 'read', () => this.connection.send('pttl', [key]));
    return Number(ttl) !== NO_KEY;
  }
}
