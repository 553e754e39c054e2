import type { IntentStore } from '../../../lib/store/store.interface.js';
import type { Network } from './network.js';
import type { Transport } from './transport.js';
import type { VirtualRuntime } from './virtual-runtime.js';

/** The intents of the fleet's writes, on the first shard. */
export class RemoteIntents implements IntentStore {
  constructor(
    private readonly transport: Transport,
    private readonly network: Network,
    private readonly runtime: VirtualRuntime,
  ) {}

  update(hold: readonly string[], drop: readonly string[], lease: number) {
    const name = `hold ${hold.length} intents and drop ${drop.length}`;
    return this.transport.home.send(name, async (_, to) => to.updateIntents(hold, drop, lease));
  }

  async takeLapsed(lease: number) {
    const { home } = this.transport;
    const reply = await home.send('take intents', async (_, to) => to.takeLapsedIntents(lease));
    const server = this.network.servers[0]!;
    // Without notices a process looks for ever. The looks that would find nothing are left out, so
    // that the fleet comes to rest.
    if (!this.network.options.hasNotices && server.intents.size === 0) {
      await new Promise<void>((resolve) => server.onIntent.push(() => this.runtime.soon(resolve)));
    }
    return reply;
  }
}
