import type {
  Claim,
  ClaimRequest,
  CommitRequest,
  Hold,
  HoldStatus,
  LoadStore,
} from '../../../lib/store/load-store.interface.js';
import { nameOfKey } from '../../../lib/runtime/store-name.js';
import type { Transport } from './transport.js';

/** The protocol of loads over the network, as `RedisLoads` speaks it. */
export class RemoteLoads implements LoadStore {
  constructor(
    private readonly transport: Transport,
    private readonly pollDelay: () => number,
  ) {}

  async claim(requests: readonly ClaimRequest[]) {
    const isSent = this.transport.state === 'up';
    const claims = await this.transport.sendSet<ClaimRequest, Claim>(
      `claim ${requests.map(({ id, mode }) => `${id} ${mode}`).join()}`,
      requests,
      ({ id }) => nameOfKey(id),
      (sent) => (server) => server.loads.claim(sent),
      { status: 'unreachable' },
    );
    return claims.map((claim, index) => {
      const { id, mode, tokenPrefix, process } = requests[index]!;
      if (claim.status === 'unreachable' && isSent && mode !== 'watch') {
        this.releaseLater(id, tokenPrefix, process);
      }
      if (!('retryIn' in claim)) return claim;
      return { ...claim, retryIn: Math.min(claim.retryIn, this.pollDelay()) };
    });
  }

  renew(holds: readonly Hold[], lease: number) {
    return this.transport.sendSet<Hold, HoldStatus>(
      `renew ${holds.map(({ id }) => id).join()}`,
      holds,
      ({ id }) => nameOfKey(id),
      (sent) => (server) => server.loads.renew(sent, lease),
      'unreachable',
    );
  }

  async commit(requests: readonly CommitRequest[]) {
    const statuses = await this.transport.sendSet<CommitRequest, HoldStatus>(
      `commit ${requests.map(({ hold, ending }) => `${hold.id} ${ending.action}`).join()}`,
      requests,
      ({ hold }) => nameOfKey(hold.id),
      (sent) => (server) => server.loads.commit(sent),
      'unreachable',
    );
    requests.forEach(({ hold: { id, token }, process }, index) => {
      if (statuses[index] === 'unreachable' && token) this.releaseLater(id, token, process);
    });
    return statuses;
  }

  isRunning(id: string) {
    return this.transport.send('isRunning', (server) => server.loads.isRunning(id));
  }

  private releaseLater(id: string, token: string, process: string) {
    const request = {
      hold: { id, token, base: '' },
      process,
      ending: { action: 'release' },
    } as const;
    this.transport.releaseLater(token, () =>
      this.transport.send(`release ${id}`, (server) => server.loads.commit([request])),
    );
  }
}
