import { Subject } from 'rxjs';
import { InProcessStore } from '../../../lib/store/in-process/in-process.store.js';
import type { Notice } from '../../../lib/store/store.interface.js';
import type { Random } from './random.js';
import type { Owner, Scheduler } from './scheduler.js';
import { VirtualRuntime } from './virtual-runtime.js';

const SERVER_BYTES = 64 * 1024 * 1024;

export interface NetworkOptions {
  /** The longest that a message takes, one way. */
  readonly latency: number;
  /** `false`: no process may subscribe, so all of them poll. */
  readonly hasNotices: boolean;
  /** The shares of notices that are lost with no sign, and that come twice. */
  readonly lostNotices: number;
  readonly repeatedNotices: number;
  /** How much later a reply about tags alone may come, as from another shard. Others overtake it. */
  readonly tagLag?: number;
}

/** What the processes share: the server, and the way to it. */
export class Network {
  readonly notices$ = new Subject<Notice>();
  server!: InProcessStore;
  /** Given every message, if set. */
  log: ((line: string) => void) | undefined;

  constructor(
    readonly scheduler: Scheduler,
    readonly random: Random,
    readonly options: NetworkOptions,
  ) {
    this.startServer();
  }

  /** The new server has no data. */
  startServer() {
    this.server = new InProcessStore(new VirtualRuntime(this.scheduler, this.random), SERVER_BYTES);
    this.server.notices$.subscribe(this.notices$);
  }
}

/** One direction of a connection. Each message takes a random time, and they arrive in order. */
export class Wire implements Owner {
  private lastArrival = 0;
  private stalledUntil = 0;
  private breaks = 0;

  constructor(
    private readonly network: Network,
    private readonly receiver?: Owner,
  ) {}

  get resumesAt() {
    return Math.max(this.stalledUntil, this.receiver?.resumesAt ?? 0);
  }

  send(deliver: () => void) {
    const { scheduler, random, options } = this.network;
    const { breaks } = this;
    const arrival = scheduler.now + random.between(1, options.latency);
    this.lastArrival = Math.max(this.lastArrival, arrival);
    scheduler.at(this.lastArrival, () => breaks === this.breaks && deliver(), this);
  }

  stall(duration: number) {
    this.stalledUntil = Math.max(this.stalledUntil, this.network.scheduler.now + duration);
  }

  /** Loses the messages that are on their way. */
  break() {
    this.breaks++;
  }
}
