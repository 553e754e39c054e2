import type { Redis } from 'ioredis';
import { CacheUnavailableError } from '../../../errors.js';
import { Pause } from './pause.js';
import { isCut, OVERTAKEN, reasonOf, SATURATED } from './reasons.js';
import { kilobytes, LARGE_COMMAND, type Reply, type Request } from './request.js';
import { ScriptLoader } from './script-loader.js';

/** `refusing`: it answers reads, but writes get an error such as OOM. */
export type ShardState = 'up' | 'refusing' | 'down';

interface Waiting {
  /** Its place in the order of sending. */
  readonly place: number;
  /** The number of the last check before it was sent. */
  readonly sentAt: number;
  /** Whether its caller would rather go without the answer than wait long. */
  readonly isOptional: boolean;
  readonly request: Request | undefined;
  readonly reject: (error: Error) => void;
}

/** In timeouts: how long a read waits in a queue that moves. */
export const LONGEST_WAIT = 8;

const CHECKS_PER_TIMEOUT = 5;
const CHECKS_UNTIL_SLOW = 1;
/** Nothing comes back while a command is being sent. It gets a millisecond for this many bytes. */
const UPLOAD_RATE = 1_000;
const LONGEST_UPLOAD = 1_000;
/** The same value is not quite the same size each time that it is loaded. */
const SIMILAR_SIZE = 0.75;

/**
 * One primary, and the deadline on what is sent to it.
 *
 * The deadline is on silence, not on each command, so a long queue that moves is no outage. And
 * silence is counted in checks, not in time: a blocked event loop delays a check but does not
 * fail it, so a busy process does not drop its locks just when the load peaks.
 */
export class Shard {
  state: ShardState = 'up';
  /** Why it is not up. */
  reason = '';
  /** A key that it served when it failed, to aim probes at it. */
  probeKey = '';
  /** Whether a probe is on its way. */
  isProbing = false;
  /** Whether its oldest command has waited for longer than a read should. */
  isSaturated = false;
  /** Whether that command has waited for a good part of the timeout. */
  isSlow = false;
  lastLookup: Promise<unknown> | undefined;
  readonly scripts = new ScriptLoader();

  /** Oldest first. */
  private readonly waiting = new Set<Waiting>();
  /** The last command that harmed the connection by its size. */
  private readonly tooLarge = { size: Infinity, pause: new Pause(), seconds: 0 };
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
    private readonly node: () => Redis | undefined,
  ) {}

  get isConnected(): boolean {
    return this.node()?.status === 'ready';
  }

  /** Settles as `reply` does, unless the server goes silent first, or passes it by. */
  watch<T>(reply: Reply<T>, isOptional = false): Promise<T> {
    if (this.waiting.size === 0) this.silentChecks = -1;
    this.timer ??= setInterval(() => this.check(), this.timeout / CHECKS_PER_TIMEOUT);
    const place = ++this.lastSent;
    const { request } = reply;
    return new Promise((resolve, reject) => {
      const waiting: Waiting = { place, sentAt: this.checks, isOptional, request, reject };
      this.waiting.add(waiting);
      const heard = (): void => {
        this.silentChecks = -1;
        if (place > this.lastAnswered) this.lastAnswered = place;
        this.waiting.delete(waiting);
      };
      reply.then(
        (value) => (heard(), resolve(value)),
        (error) => {
          heard();
          if (isCut(reasonOf(error))) this.limitSize(request);
          reject(error);
        },
      );
    });
  }

  /** Why a write of this size must not be sent now, or `''`. */
  refusalOf(size: number): string {
    const { tooLarge } = this;
    if (size < tooLarge.size * SIMILAR_SIZE || !tooLarge.pause.isOn) return '';
    const cause = `A write of ${kilobytes(tooLarge.size)} held up or closed the connection`;
    const fix = 'Cache smaller values, or raise `redisTimeout` or the limits of the server.';
    return `${cause}, so writes that large are not sent for ${tooLarge.seconds} s. ${fix}`;
  }

  /** Fails everything that waits. */
  failAll(reason: string): void {
    this.failBefore(Infinity, reason);
    this.stopChecking();
  }

  unavailable(): CacheUnavailableError {
    return new CacheUnavailableError(this.state === 'up' ? SATURATED : this.reason);
  }

  private check(): void {
    if (this.waiting.size === 0) return this.stopChecking();
    // A server answers in order. A command that it passed a whole timeout ago is not in its line:
    // the client has dropped it or sent it elsewhere, and other replies must not keep it waiting.
    if (this.progress.push(this.lastAnswered) > CHECKS_PER_TIMEOUT) {
      this.failBefore(this.progress.shift()!, OVERTAKEN);
    }
    this.dropLateReads();
    this.checkSocket();
    this.silentChecks++;
    // Timers run before sockets are read, so a reply may be there already.
    if (this.isSilent) setImmediate(() => this.failIfSilent());
  }

  private get oldest(): Waiting | undefined {
    return this.waiting.values().next().value;
  }

  private get isSilent(): boolean {
    const upload = Math.min((this.oldest?.request?.size ?? 0) / UPLOAD_RATE, LONGEST_UPLOAD);
    return this.silentChecks >= Math.floor(CHECKS_PER_TIMEOUT * (1 + upload / this.timeout));
  }

  private failIfSilent(): void {
    this.checkSocket();
    if (!this.isSilent) return;
    const size = this.isConnected && this.limitSize(this.oldest?.request);
    const during = size ? ` while ${kilobytes(size)} were being sent` : '';
    this.failAll(`Redis was silent for ${this.timeout} ms${during}.`);
  }

  /** Or else each load of that value would cost all other keys the same again. */
  private limitSize(request: Request | undefined): number | undefined {
    if (!request || request.size < LARGE_COMMAND) return undefined;
    const { tooLarge } = this;
    if (!tooLarge.pause.isOn) {
      tooLarge.size = Infinity;
      tooLarge.seconds = tooLarge.pause.begin(request.size / UPLOAD_RATE);
    }
    tooLarge.size = Math.min(tooLarge.size, request.size);
    return request.size;
  }

  /** They keep their places: their replies are still to come, and show when the queue is gone. */
  private dropLateReads(): void {
    const late = ++this.checks - CHECKS_PER_TIMEOUT * LONGEST_WAIT;
    this.isSlow = this.checks - (this.oldest?.sentAt ?? Infinity) > CHECKS_UNTIL_SLOW;
    this.isSaturated = false;
    let error: Error | undefined;
    for (const { sentAt, isOptional, request, reject } of this.waiting) {
      if (sentAt >= late) return;
      this.isSaturated = true;
      if (!isOptional) continue;
      request?.cancel();
      reject((error ??= new Error(SATURATED)));
    }
  }

  /**
   * A large reply that is arriving is a sign of life, and so are the replies to a borrowed
   * client's other users, for as long as ours can be in line behind them. So is a
   * new connection that has taken our commands, which it does only a few times for each.
   */
  private checkSocket(): void {
    const node = this.node();
    const line = node?.status === 'ready' ? node.commandQueue : undefined;
    const { bytesRead, lastInLine } = this;
    this.bytesRead = node?.stream?.bytesRead ?? 0;
    this.lastInLine = line?.peekBack();
    if (line && node?.stream !== this.socket) {
      this.socket = node?.stream;
      if (this.oldest?.request?.wasResent) this.silentChecks = -1;
    }
    if (this.silentChecks < 0 || this.bytesRead === bytesRead) return;
    if (line?.toArray().some((command) => command === lastInLine)) this.silentChecks = -1;
  }

  private failBefore(end: number, reason: string): void {
    let error: Error | undefined;
    for (const waiting of this.waiting) {
      if (waiting.place >= end) return;
      this.waiting.delete(waiting);
      waiting.request?.cancel();
      waiting.reject((error ??= new Error(reason)));
    }
  }

  private stopChecking(): void {
    clearInterval(this.timer);
    this.isSlow = this.isSaturated = false;
    this.timer = this.lastLookup = this.lastInLine = undefined;
  }
}
