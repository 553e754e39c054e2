import type { Backlog } from './backlog.js';
import type { Connection, Keys } from './connection.js';
import type { Transport } from './transport.js';

/** `text` is `null` for a missing key, and `undefined` if Redis could not say. */
export type OnReply = (index: number, text: string | null | undefined) => void;

/** Reads keys in as few commands as the server allows. */
export class Reader {
  constructor(
    private readonly connection: Connection,
    private readonly transport: Transport,
    private readonly backlog: Backlog,
  ) {}

  /** Calls `onReply` once for each key, and never before it has returned. It must not throw. */
  read(keys: string[], onReply: OnReply): void {
    if (this.transport.isNew) {
      const readNow = (): void => this.read(keys, onReply);
      return void this.transport.open().then(readNow, readNow);
    }
    if (this.transport.isOpen) this.transport.syncClock();
    this.connection.inOneWrite(() => {
      let start = 0;
      for (const group of this.connection.groups(keys)) {
        this.readGroup(group, start, onReply);
        start += group.length;
      }
    });
  }

  private readGroup(keys: Keys, start: number, onReply: OnReply): void {
    // Decided now: an eviction that is replayed while the read is on its way may run after it.
    const evicted = this.backlog.isEmpty
      ? undefined
      : keys.map((key) => this.backlog.hasPendingEviction(key));
    const deliver = (texts?: (string | null)[]): void => {
      for (let index = 0; index < keys.length; index++) {
        onReply(start + index, evicted?.[index] ? undefined : texts?.[index]);
      }
    };
    this.transport
      .send<(string | null)[]>(keys[0], 'read', () => this.connection.mget(keys))
      .then(deliver, () => deliver());
  }
}
