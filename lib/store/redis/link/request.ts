import { type Cluster, Command, type Redis } from 'ioredis';
import type { Socket } from 'node:net';
import { CUT } from './reasons.js';

export type Argument = string | number;

/** What the client gives for a command. `request` is missing if several commands make one reply. */
export type Reply<T = unknown> = Promise<T> & { request?: Request };

/** Why nothing may be sent on a socket, or `''`. */
export type SocketCheck = (socket: Socket) => string;

/** From this size, a command may itself be why the server is silent or closes the connection. */
export const LARGE_COMMAND = 500_000;

/** The name of a command that runs a script. Its text or hash, a count and the keys come first. */
const SCRIPT = /^eval/;
const PING = '*1\r\n$4\r\nping\r\n';

/**
 * A command that can be taken back.
 *
 * After a reconnection ioredis sends every unanswered command again, even one that has timed out,
 * and without limit. Its queues cannot be edited, on a borrowed client least of all. But it asks
 * the command for its bytes each time, so one that must not go out again answers with a PING.
 *
 * Tracing tools record a command's `args` and what its promise resolves to. So `args` ends with
 * the keys, and the promise resolves to a function that gives the reply.
 */
export class Request extends Command {
  readonly size: number;
  /** Where it was last written, which is where its reply came from. */
  socket: Socket | undefined;
  timesWritten = 0;
  private readonly allArgs: string[];
  private isCancelled = false;
  private socketsLost = 0;

  constructor(
    name: string,
    args: Argument[],
    private readonly check?: SocketCheck,
  ) {
    super(name, []);
    // Given to the constructor, they would be flattened, which is slow for a long list.
    this.args = this.allArgs = args.map(String);
    if (SCRIPT.test(name)) this.args = this.allArgs.slice(0, 2 + Number(args[1]));
    this.size = sizeOf(args);
  }

  /** Whether it has been written to more than one connection. */
  get wasResent(): boolean {
    return this.socketsLost > 0;
  }

  /** Resolves to the reply. */
  sendOn(client: Redis | Cluster): Reply {
    const { resolve } = this;
    this.resolve = (reply: unknown) => resolve(() => reply);
    const sent = client.sendCommand(this) as Promise<() => unknown>;
    const reply: Reply = sent.then((open) => decode(open()));
    reply.request = this;
    return reply;
  }

  cancel(): void {
    this.isCancelled = true;
  }

  override toWritable(socket: Socket): string | Buffer {
    if (this.isCancelled) return PING;
    if (this.socket?.destroyed) this.socketsLost++;
    this.socket = socket;
    this.timesWritten++;
    const refusal = this.socketsLost > this.resendsAllowed ? CUT : this.check?.(socket);
    if (!refusal) return this.bytesFor(socket);
    this.cancel();
    this.reject(new Error(refusal));
    return PING;
  }

  private bytesFor(socket: Socket): string | Buffer {
    const { args } = this;
    this.args = this.allArgs;
    const bytes = super.toWritable(socket);
    this.args = args;
    return bytes;
  }

  /** What may have closed the connection stops first, so that the commands behind it get through. */
  private get resendsAllowed(): number {
    return this.name === 'mget' || this.size >= LARGE_COMMAND ? 1 : 2;
  }
}

function decode(reply: unknown): unknown {
  if (Buffer.isBuffer(reply)) return reply.toString();
  return Array.isArray(reply) ? reply.map(decode) : reply;
}

/** In characters, which is near enough to bytes. */
export function sizeOf(args: readonly Argument[]): number {
  let size = 0;
  for (const arg of args) if (typeof arg === 'string') size += arg.length;
  return size;
}
