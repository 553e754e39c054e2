import { Network, type NetworkOptions } from './network.js';
import { type ModuleOptions, Process } from './process.js';
import { Random } from './random.js';
import { Scheduler } from './scheduler.js';
import type { Server } from './server.js';

export interface FleetOptions {
  readonly size: number;
  readonly seed: number;
  readonly module: ModuleOptions;
  readonly network: NetworkOptions;
}

/** Processes that share one store, on virtual time. */
export class Fleet {
  readonly scheduler = new Scheduler();
  readonly random: Random;
  readonly network: Network;
  readonly processes: Process[];

  constructor({ size, seed, module, network }: FleetOptions) {
    this.random = new Random(seed);
    this.network = new Network(this.scheduler, seed, network);
    this.processes = Array.from(
      { length: size },
      (_, index) => new Process(`p${index}`, this.network, module),
    );
  }

  get now() {
    return this.scheduler.now;
  }

  /** The shard is away for `duration`. It comes back with no data, or with that of a snapshot. */
  replaceServer(shard: number, duration: number, snapshot?: Server) {
    for (const process of this.processes) {
      process.cutOff(duration, shard);
      process.store.subscription.lose(duration);
    }
    this.network.start(shard, snapshot);
  }

  dispose() {
    for (const process of this.processes) process.dispose();
  }
}
