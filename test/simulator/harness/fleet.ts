import { Network, type NetworkOptions } from './network.js';
import { type ModuleOptions, Process } from './process.js';
import { Random } from './random.js';
import { Scheduler } from './scheduler.js';

export interface FleetOptions {
  readonly size: number;
  readonly seed?: number;
  readonly module?: ModuleOptions;
  readonly network?: Partial<NetworkOptions>;
}

const HEALTHY = { latency: 1, hasNotices: true, lostNotices: 0, repeatedNotices: 0 };
const HOUR = 3_600_000;

/** Processes that share one store, on virtual time. Time moves only in `finish` and `advance`. */
export class Fleet {
  readonly scheduler = new Scheduler();
  readonly random: Random;
  readonly network: Network;
  readonly processes: Process[];

  constructor({ size, seed = 0, module = {}, network }: FleetOptions) {
    this.random = new Random(seed);
    this.network = new Network(this.scheduler, this.random, { ...HEALTHY, ...network });
    this.processes = Array.from(
      { length: size },
      (_, index) => new Process(`p${index}`, this.network, module),
    );
  }

  get now() {
    return this.scheduler.now;
  }

  /** Lets time pass until `work` has settled, and settles as it does. */
  async finish<T>(work: Promise<T>) {
    let isSettled = false;
    void Promise.allSettled([work]).then(() => (isSettled = true));
    await this.scheduler.run(this.now + HOUR, () => isSettled);
    if (!isSettled) throw new Error('The work never ended.');
    return work;
  }

  advance(duration: number) {
    return this.finish(new Promise<void>((end) => this.scheduler.at(this.now + duration, end)));
  }

  /** The server is away for `duration`, and comes back with no data. */
  restartServer(duration: number) {
    for (const process of this.processes) process.cutOff(duration);
    this.network.startServer();
  }

  dispose() {
    for (const process of this.processes) process.dispose();
  }
}
