import { Subject } from 'rxjs';
import type { Notice } from '../../../lib/store/store.interface.js';
import { Random } from './random.js';
import type { Owner, Scheduler } from './scheduler.js';
import { Server } from './server.js';
import { VirtualRuntime } from './virtual-runtime.js';

export interface NetworkOptions {
  /** The longest that a message takes, one way. */
  readonly latency: number;
  /** `false`: no process may subscribe, so all of them poll. */
  readonly hasNotices: boolean;
  /** The shares of notices that are lost with no sign, and that come twice. */
  readonly lostNotices: number;
  readonly repeatedNotices: number;
  /** Each has its own ledger, and a connection to each process. */
  readonly shards: number;
  /** How much later a reply from any shard but the first may come. */
  readonly shardLag: number;
}

/** What the processes share: the servers, and the way to them. */
export class Network {
  readonly notices$ = new Subject<Notice>();
  /** The server that each shard has now. */
  readonly servers: Server[] = [];
  /** Apart from the library's own, so that a seed keeps its delays when the library draws more. */
  readonly random: Random;
  /** When a process last swept a server that it could not believe. */
  sweptAt = -Infinity;
  /** Given every message, if set. */
  log: ((line: string) => void) | undefined;
  private readonly entropy: Random;
  private readonly shardByName = new Map<string, number>();

  constructor(
    readonly scheduler: Scheduler,
    seed: number,
    readonly options: NetworkOptions,
  ) {
    [this.random, this.entropy] = [new Random(seed + 2 ** 29), new Random(seed + 2 ** 30)];
    for (let shard = 0; shard < options.shards; shard++) this.start(shard).ageLedger();
  }

  newRuntime() {
    return new VirtualRuntime(this.scheduler, this.entropy);
  }

  /** The shard of a name's stamp. An entry is with the name of its key. */
  shardOf(name: string) {
    const { shardByName, random, options } = this;
    if (!shardByName.has(name)) shardByName.set(name, random.between(0, options.shards - 1));
    return shardByName.get(name)!;
  }

  /** Gives the shard another server, which has no data unless it is a snapshot. */
  start(shard: number, server = new Server(this.newRuntime())) {
    server.onIntent.push(...(this.servers[shard]?.onIntent ?? []));
    server.store.notices$.subscribe(this.notices$);
    return (this.servers[shard] = server);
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
    private readonly lag = 0,
  ) {}

  get resumesAt() {
    return Math.max(this.stalledUntil, this.receiver?.resumesAt ?? 0);
  }

  send(deliver: () => void) {
    const { scheduler, random, options } = this.network;
    const { breaks } = this;
    const arrival = scheduler.now + random.between(1, options.latency + this.lag);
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
