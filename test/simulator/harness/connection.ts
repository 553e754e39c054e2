import { CacheUnavailableError } from '../../../lib/errors.js';
import type { Cancel } from '../../../lib/runtime/runtime.js';
import type { InProcessStore } from '../../../lib/store/in-process/in-process.store.js';
import { type Network, Wire } from './network.js';
import type { Server } from './server.js';
import type { VirtualRuntime } from './virtual-runtime.js';

export type Command<T> = (store: InProcessStore, server: Server) => Promise<T>;

interface Listener {
  timedOut(error: CacheUnavailableError): void;
  /** Called before the unanswered commands are sent again. */
  reconnected(): void;
}

interface Request {
  readonly name: string;
  readonly command: Command<unknown>;
  readonly resolve: (reply: any) => void;
  readonly reject: (error: Error) => void;
  readonly stopTimer: Cancel;
}

/**
 * One process's connection for commands. As with ioredis, a command that timed out may still run,
 * and one that a broken connection left unanswered is sent again, so it may run twice.
 */
export class Connection {
  private readonly waiting = new Set<Request>();
  private out: Wire;
  private readonly back: Wire;
  private cancelReconnect: Cancel | undefined;
  private reconnectsAt = 0;
  private afterNextCommand: (() => void) | undefined;

  constructor(
    private readonly process: string,
    private readonly shard: number,
    private readonly network: Network,
    private readonly runtime: VirtualRuntime,
    private readonly timeout: number,
    private readonly listener: Listener,
  ) {
    this.out = new Wire(network);
    this.back = new Wire(network, runtime, shard > 0 ? network.options.shardLag : 0);
  }

  send<T>(name: string, command: Command<T>) {
    return new Promise<T>((resolve, reject) => {
      const { scheduler } = this.network;
      const stopTimer = scheduler.at(scheduler.now + this.timeout, this.timeOut, this.runtime);
      const request = { name, command, resolve, reject, stopTimer };
      this.waiting.add(request);
      if (!this.cancelReconnect) this.transmit(request);
    });
  }

  /** Commands run late, or only their replies come late. Nothing is lost. */
  stall(what: 'commands' | 'replies', duration: number) {
    (what === 'commands' ? this.out : this.back).stall(duration);
  }

  /** Loses what is on its way, and connects again after `duration`. */
  break(duration: number) {
    const { scheduler } = this.network;
    this.out.break();
    this.back.break();
    this.cancelReconnect?.();
    this.reconnectsAt = Math.max(this.reconnectsAt, scheduler.now + duration);
    const reconnect = () => {
      this.cancelReconnect = undefined;
      this.listener.reconnected();
      for (const request of this.waiting) this.transmit(request);
    };
    this.cancelReconnect = scheduler.at(this.reconnectsAt, reconnect, this.runtime);
  }

  /** Commands are held up for `duration`. They run then, after those of a connection made sooner. */
  strand(duration: number) {
    const { scheduler } = this.network;
    this.out.stall(duration);
    scheduler.at(scheduler.now + Math.floor(duration / 2), () => {
      this.out = new Wire(this.network);
      this.break(1);
    });
  }

  /** Calls `action` when the next write has run on the server, and its reply is on its way. */
  afterNextWrite(action: () => void) {
    this.afterNextCommand = action;
  }

  failAll(error: Error) {
    for (const { stopTimer, reject } of this.waiting) {
      stopTimer();
      reject(error);
    }
    this.waiting.clear();
  }

  private transmit(request: Request) {
    const { network, shard, out } = this;
    const server = network.servers[shard]!;
    out.send(async () => {
      if (server !== network.servers[shard]) return;
      const reply = await request.command(server.store, server);
      network.log?.(
        `  ${this.process} s${shard} ${request.name}: ${JSON.stringify(reply) ?? 'done'}`,
      );
      if (out !== this.out) return;
      this.back.send(() => {
        this.waiting.delete(request);
        request.stopTimer();
        request.resolve(reply);
      });
      const action = this.afterNextCommand;
      if (!action || request.name === 'read') return;
      this.afterNextCommand = undefined;
      action();
    });
  }

  private readonly timeOut = () => {
    const error = new CacheUnavailableError(`Redis was silent for ${this.timeout} ms.`);
    this.listener.timedOut(error);
  };
}
