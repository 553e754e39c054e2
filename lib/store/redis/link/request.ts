import { type Cluster, Command, type Redis } from 'ioredis';
import type { Socket } from 'node:net';
import { performance } from 'node:perf_hooks';
import { CUT, OVERTAKEN, SATURATED } from './reasons.js';

export type Argument = string | number;

/** What the client gives for a command. `request` is missing if several commands make one reply. */
export type Reply<T = unknown> = Promise<T> & { request?: Request };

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
  socketsLost = 0;
  private readonly allArgs: string[];
  isCancelled = false;

  constructor(
    name: string,
    args: Argument[],
    /** Why nothing may be sent on a socket, or `''`. */
    private readonly check?: (socket: Socket) => string,
  ) {
    super(name, []);
    // Given to the constructor, they would be flattened, which is slow for a long list.
    this.args = this.allArgs = args.map(String);
    if (SCRIPT.test(name)) this.args = this.allArgs.slice(0, 2 + Number(args[1]));
    this.size = sizeOf(args);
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

  override toWritable(socket: Socket): string {
    if (this.isCancelled) return PING;
    if (this.socket?.destroyed) this.socketsLost++;
    this.socket = socket;
    this.timesWritten++;
    // What may have closed the connection stops first, so that the commands behind it get through.
    const resends = this.name === 'mget' || this.size >= LARGE_COMMAND ? 1 : 2;
    const refusal = this.socketsLost > resends ? CUT : this.check?.(socket);
    if (refusal) {
      this.isCancelled = true;
      this.reject(new Error(refusal));
      return PING;
    }
    const lines = [`*${this.allArgs.length + 1}`, `$${this.name.length}`, this.name];
    for (const arg of this.allArgs) lines.push(`$${Buffer.byteLength(arg)}`, arg);
    lines.push('');
    return lines.join('\r\n');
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

interface Waiting {
  /** Its place in the order of sending. */
  readonly place: number;
  /** The number of the last check before it was sent. */
  readonly sentAt: number;
  /** What `waited` was at that check. */
  readonly since: number;
  /** Whether its caller would rather go without the answer than wait long. */
  readonly isOptional: boolean;
  readonly request: Request | undefined;
  readonly reject: (error: Error) => void;
}

/** In timeouts: how long a read waits for a link that trickles, and for one that flows. */
const LONGEST_WAIT = 8;
export const LONGEST_WAIT_IN_FLOW = 32;

export const CHECKS_PER_TIMEOUT = 5;
const CHECKS_UNTIL_SLOW = 1;
/** In bytes a millisecond. A link flows from this rate, and a command gets time to be sent at it. */
const FLOW = 1_000;

/** A clock that runs only while the process has nothing to do: such time is surely the link's. */
export function idleTime(): number {
  return performance.nodeTiming.idleTime;
}

/**
 * The deadlines on what is sent over one connection. Neither blames Redis for a busy process.
 *
 * An outage is silence, so a long queue that moves is none. Silence is counted in checks, which a
 * blocked event loop delays but does not fail. A read also gives up on a queue that moves too
 * slowly, but only idle time counts for that: a busy process may itself be why it is slow.
 */
export class Watch {
  /** Whether its oldest command has waited for longer than a read should. */
  isSaturated = false;
  /** Whether that command has waited for a good part of the timeout. */
  isSlow = false;
  /** The last optional command that it was given. */
  lastLookup: Promise<unknown> | undefined;

  /** Oldest first. */
  private waiting = new Set<Waiting>();
  /** The time spent waiting for the link, as a share of what a read may wait. */
  private waited = 0;
  private idleAt = 0;
  private checks = 0;
  private lastSent = 0;
  private lastAnswered = 0;
  /** What `lastAnswered` was at each of the last checks. */
  private readonly progress: number[] = [];
  private timer: NodeJS.Timeout | undefined;
  private silentChecks = 0;
  private bytesRead = 0;
  private lastInLine: unknown;
  private socket: unknown;

  constructor(
    private readonly timeout: number,
    private readonly server: { readonly node: Redis | undefined },
    /** Nothing comes back while a command is being sent. This is the most time it gets for that. */
    private readonly longestUpload: number,
  ) {}

  /** Settles as `reply` does, unless the server goes silent first, or passes it by. */
  add<T>(reply: Reply<T>, isOptional = false, explain?: (cause: unknown) => Error): Promise<T> {
    // A set that has grown old makes the garbage collector keep what has passed through it.
    if (this.waiting.size === 0) [this.waiting, this.silentChecks] = [new Set(), -1];
    if (!this.timer) this.startChecking();
    const place = ++this.lastSent;
    const { request } = reply;
    const { checks: sentAt, waited: since } = this;
    let answer = new Promise<T>((resolve, reject) => {
      const waiting: Waiting = { place, sentAt, since, isOptional, request, reject };
      this.waiting.add(waiting);
      const heard = (): void => {
        this.silentChecks = -1;
        if (place > this.lastAnswered) this.lastAnswered = place;
        this.waiting.delete(waiting);
      };
      reply.then(
        (value) => (heard(), resolve(value)),
        (error) => (heard(), reject(error)),
      );
    });
    if (explain) answer = answer.catch((cause) => Promise.reject(explain(cause)));
    if (isOptional) this.lastLookup = answer;
    return answer;
  }

  /** Fails everything that waits. */
  failAll(reason: string): void {
    this.failBefore(Infinity, reason);
    this.stopChecking();
  }

  private startChecking(): void {
    this.idleAt = idleTime();
    this.bytesRead = this.server.node?.stream?.bytesRead ?? 0;
    this.timer = setInterval(() => this.check(), this.timeout / CHECKS_PER_TIMEOUT);
  }

  private check(): void {
    if (this.waiting.size === 0) return this.stopChecking();
    // A server answers in order. A command that it passed a whole timeout ago is not in its line:
    // the client has dropped it or sent it elsewhere, and other replies must not keep it waiting.
    if (this.progress.push(this.lastAnswered) > CHECKS_PER_TIMEOUT) {
      this.failBefore(this.progress.shift()!, OVERTAKEN);
    }
    this.dropLateReads(this.checkSocket());
    this.silentChecks++;
    // Timers run before sockets are read, so a reply may be there already.
    if (this.isSilent) setImmediate(() => this.failIfSilent());
  }

  private get oldest(): Waiting | undefined {
    return this.waiting.values().next().value;
  }

  private get isSilent(): boolean {
    const upload = Math.min((this.oldest?.request?.size ?? 0) / FLOW, this.longestUpload);
    return this.silentChecks >= Math.floor(CHECKS_PER_TIMEOUT * (1 + upload / this.timeout));
  }

  private failIfSilent(): void {
    this.checkSocket();
    if (this.isSilent) this.failAll(`Redis was silent for ${this.timeout} ms.`);
  }

  /** They keep their places: their replies are still to come, and show when the queue is gone. */
  private dropLateReads(bytesArrived: number): void {
    const idle = idleTime() - this.idleAt;
    this.idleAt += idle;
    const flows = bytesArrived > idle * FLOW;
    this.waited += idle / this.timeout / (flows ? LONGEST_WAIT_IN_FLOW : LONGEST_WAIT);
    const { oldest } = this;
    this.isSlow = ++this.checks - (oldest?.sentAt ?? Infinity) > CHECKS_UNTIL_SLOW;
    this.isSaturated = false;
    let error: Error | undefined;
    for (const waiting of this.waiting) {
      const { since, isOptional, request, reject } = waiting;
      if (this.waited - since <= 1) return;
      // It is in no queue: its own reply is arriving.
      if (flows && waiting === oldest) continue;
      this.isSaturated = true;
      if (!isOptional) continue;
      if (request) request.isCancelled = true;
      reject((error ??= new Error(SATURATED)));
    }
  }

  /**
   * A large reply that is arriving is a sign of life, and so are the replies to a borrowed
   * client's other users, for as long as ours can be in line behind them. So is a
   * new connection that has taken our commands, which it does only a few times for each.
   * Returns the bytes that have arrived since the last look.
   */
  private checkSocket(): number {
    const { node } = this.server;
    const line = node?.status === 'ready' ? node.commandQueue : undefined;
    const { bytesRead, lastInLine } = this;
    this.bytesRead = node?.stream?.bytesRead ?? 0;
    this.lastInLine = line?.peekBack();
    if (line && node?.stream !== this.socket) {
      this.socket = node?.stream;
      if (this.oldest?.request?.socketsLost) this.silentChecks = -1;
    }
    const mayBeLife = this.silentChecks >= 0 && this.bytesRead !== bytesRead;
    if (mayBeLife && line?.toArray().some((command) => command === lastInLine)) {
      this.silentChecks = -1;
    }
    return this.bytesRead - bytesRead;
  }

  private failBefore(end: number, reason: string): void {
    let error: Error | undefined;
    for (const waiting of this.waiting) {
      if (waiting.place >= end) return;
      this.waiting.delete(waiting);
      if (waiting.request) waiting.request.isCancelled = true;
      waiting.reject((error ??= new Error(reason)));
    }
  }

  private stopChecking(): void {
    clearInterval(this.timer);
    this.isSlow = this.isSaturated = false;
    this.timer = this.lastLookup = this.lastInLine = undefined;
  }
}
