import type { Notice } from '../../../lib/store/store.interface.js';
import { type Network, Wire } from './network.js';
import type { Owner } from './scheduler.js';

/** One process's connection for notices. It keeps no order with the one for commands. */
export class Subscription {
  isListening: boolean;
  private readonly wire: Wire;
  private lostUntil = 0;

  constructor(
    private readonly network: Network,
    private readonly process: Owner,
    private readonly deliver: (notice: Notice) => void,
  ) {
    const { random, options } = network;
    this.isListening = options.hasNotices;
    this.wire = new Wire(network, process);
    // A subscription that is refused says so with a gap.
    const gap = () => deliver({ type: 'gap', name: '' });
    if (!options.hasNotices) network.scheduler.at(0, gap, process);
    network.notices$.subscribe((notice) => {
      if (!this.isListening || random.chance(options.lostNotices)) return;
      do this.wire.send(() => deliver(notice));
      while (random.chance(options.repeatedNotices));
    });
  }

  /** Notices are lost for `duration`, and a `gap` then says so. */
  lose(duration: number) {
    const { scheduler, options } = this.network;
    const until = scheduler.now + duration;
    if (!options.hasNotices || until <= this.lostUntil) return;
    this.isListening = false;
    this.lostUntil = until;
    this.wire.break();
    const subscribe = () => {
      if (this.lostUntil !== until) return;
      this.isListening = true;
      this.deliver({ type: 'gap', name: '' });
    };
    if (until < Infinity) scheduler.at(until, subscribe, this.process);
  }
}
