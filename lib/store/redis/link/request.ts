import { Command } from 'ioredis';
import type { Socket } from 'node:net';
import { CUT } from './reasons.js';

export type Argument = string | number;

/** What the client gives for a command. `request` is missing if several commands make one reply. */
export type Reply<T = unknown> = Promise<T> & { request?: Request };

/** Why nothing may be sent on a socket, or `''`. */
export type SocketCheck = (socket: Socket) => string;

/** From this size, a command may itself be why the server is silent or closes the connection. */
export const LARGE_COMMAND = 500_000;

const PING = '*1\r\n$4\r\nping\r\n';

/**
 * A command that can be taken back.
 *
 * After a reconnection ioredis sends every unanswered command again, even one that has timed out,
 * and without limit. Its queues cannot be edited, on a borrowed client least of all. But it asks
 * the command for its bytes each time, so one that must not go out again answers with a PING.
 */
export class Request extends Command {
  readonly size: number;
  private isCancelled = false;
  private socket: Socket | undefined;
  private socketsLost = 0;

  constructor(
    name: string,
    args: Argument[],
    private readonly check?: SocketCheck,
  ) {
    super(name, [], { replyEncoding: 'utf8' });
    // Given to the constructor, they would be flattened, which is slow for a long list.
    this.args = args.map(String);
    this.size = sizeOf(args);
  }

  /** Whether it has been written to more than one connection. */
  get wasResent(): boolean {
    return this.socketsLost > 0;
  }

  cancel(): void {
    this.isCancelled = true;
  }

  override toWritable(socket: Socket): string | Buffer {
    if (this.isCancelled) return PING;
    if (this.socket?.destroyed) this.socketsLost++;
    this.socket = socket;
    const refusal = this.socketsLost > this.resendsAllowed ? CUT : this.check?.(socket);
    if (!refusal) return super.toWritable(socket);
    this.cancel();
    this.reject(new Error(refusal));
    return PING;
  }

  /** What may have closed the connection stops first, so that the commands behind it get through. */
  private get resendsAllowed(): number {
    return this.name === 'mget' || this.size >= LARGE_COMMAND ? 1 : 2;
  }
}

/** In characters, which is near enough to bytes. */
export function sizeOf(args: readonly Argument[]): number {
  let size = 0;
  for (const arg of args) if (typeof arg === 'string') size += arg.length;
  return size;
}

export function kilobytes(size: number): string {
  return `${Math.round(size / 1_000)} kB`;
}
