import { Command, type Redis } from 'ioredis';
import type { Socket } from 'node:net';
import { isDenied, isReply, NOT_SELECTED, reasonOf } from './reasons.js';

/**
 * Keeps commands off a connection until it is known to be on the right database.
 *
 * When SELECT fails, ioredis emits an error and carries on with database 0. A borrowed client may
 * have done so already, and its errors are its owner's, so each connection is asked again here.
 */
export class Database {
  private confirmed: Socket | undefined;
  private refusal = '';

  constructor(private readonly client: Redis) {}

  /** Why nothing may be sent on this socket, or `''`. */
  readonly check = (socket: Socket): string => {
    if (socket === this.confirmed || !this.number) return '';
    return `${NOT_SELECTED} ${this.number}, and no other is used. ${this.refusal}`.trim();
  };

  /** From now on asks during each handshake, before ioredis resends what is unanswered. */
  watch(): void {
    this.client.on('connect', this.onConnect);
  }

  close(): void {
    this.client.off('connect', this.onConnect);
  }

  /** Resolves when the server has answered, either way. */
  async select(): Promise<void> {
    const { client } = this;
    if (!this.check(client.stream)) return;
    try {
      await client.sendCommand(new Command('select', [this.number]));
      [this.confirmed, this.refusal] = [client.stream, ''];
    } catch (error) {
      if (!isReply(error)) throw error;
      const reason = reasonOf(error);
      this.refusal = `${isDenied(reason) ? 'Its user needs `+select`. ' : ''}It said: ${reason}`;
    }
  }

  private readonly onConnect = (): void => void this.select().catch(() => {});

  /** The owner of a borrowed client may have selected another than its options name. */
  get number(): number {
    return Number(this.client.condition?.select ?? this.client.options.db ?? 0);
  }
}
