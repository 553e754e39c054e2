import type { Backlog } from './backlog.js';
import type { Connection, Keys } from './connection.js';
import { LARGE_VALUE, LargeReads, type Text } from './large-reads.js';
import { isCut, reasonOf } from './reasons.js';
import type { Transport } from './transport.js';

/** `text` is `null` for a missing key, and `undefined` if Redis could not say. */
export type OnReply = (index: number, text: Text) => void;

/** Reads keys in as few commands as the server allows. */
export class Reader {
  private readonly large: LargeReads;

  constructor(
    private readonly connection: Connection,
    private readonly transport: Transport,
    private readonly backlog: Backlog,
  ) {
    this.large = new LargeReads({
      timeout: transport.timeout,
      get: async (key) =>
        backlog.hasPendingEviction(key) ? undefined : (await this.mget([key]))[0],
      report: (error) => transport.report(error),
    });
  }

  /** Calls `onReply` once for each key, and never before it has returned. It must not throw. */
  read(keys: string[], onReply: OnReply): void {
    if (this.transport.isNew) {
      const readNow = (): void => this.read(keys, onReply);
      return void this.transport.open().then(readNow, readNow);
    }
    if (this.transport.isOpen) this.transport.syncClock();
    if (this.large.isEmpty) return this.readTogether(keys, onReply);

    const small: number[] = [];
    const large: number[] = [];
    keys.forEach((key, index) => (this.large.has(key) ? large : small).push(index));
    this.readTogether(
      small.map((index) => keys[index]!),
      (place, text) => onReply(small[place]!, text),
    );
    for (const index of large) this.large.read(keys[index]!, (text) => onReply(index, text));
  }

  private readTogether(keys: string[], onReply: OnReply): void {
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
    const deliver = (texts: Text[]): void => {
      for (let index = 0; index < keys.length; index++) {
        const text = texts[index];
        if (text && text.length >= LARGE_VALUE) this.large.add(keys[index]!, text.length);
        onReply(start + index, evicted?.[index] ? undefined : text);
      }
    };
    this.mget(keys).then(deliver, (error) => {
      if (!isCut(reasonOf(error))) return deliver([]);
      // The reply may have been too large. One key at a time shows which values are.
      keys.forEach((key, index) => {
        this.large.add(key);
        this.large.read(key, (text) => onReply(start + index, text));
      });
    });
  }

  private mget(keys: Keys): Promise<Text[]> {
    return this.transport.send(keys[0], 'lookup', () => this.connection.mget(keys));
  }
}
