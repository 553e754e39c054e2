import type { IntentStore } from '../store.interface.js';
import type { Keys } from './link/connection.js';
import type { Link } from './link/link.js';
import { TAKE_INTENTS, UPDATE_INTENTS } from './scripts/intents.js';

/** The intents of the fleet's writes, on Redis. */
export class RedisIntents implements IntentStore {
  private readonly key: Keys;

  constructor(private readonly link: Link) {
    this.key = [link.keys.key('fleet', 'intents')];
  }

  async update(hold: readonly string[], drop: readonly string[], lease: number): Promise<void> {
    const args = [this.link.keys.channel, lease, hold.length, ...hold, ...drop];
    await this.link.transport.run(UPDATE_INTENTS, this.key, args, hold[0] ? 'write' : 'read');
  }

  async takeLapsed(lease: number): Promise<{ lapsed: string[]; isEmpty: boolean }> {
    const { transport } = this.link;
    const reply = await transport.run<[number, string[]]>(TAKE_INTENTS, this.key, [lease], 'write');
    return { lapsed: reply[1], isEmpty: Number(reply[0]) === 0 };
  }
}
