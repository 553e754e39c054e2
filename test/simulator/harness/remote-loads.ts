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

  claim(requests: readonly ClaimRequest[]) {
    const isSent = requests.map(({ id }) => this.linkOf(id).state === 'up');
    const claims = this.transport.sendEach<ClaimRequest, Claim>(
      (sent) => `claim ${sent.map(({ id, mode }) => `${id} ${mode}`).join()}`,
      requests,
      ({ id }) => nameOfKey(id),
      (sent) => (store) => store.loads.claim(sent),
      { status: 'unreachable' },
    );
    return Promise.all(
      requests.map(async ({ id, mode, tokenPrefix, process }, index) => {
        const claim = await claims[index]!;
        if (claim.status === 'unreachable' && isSent[index] && mode !== 'watch') {
          this.releaseLater(id, tokenPrefix, process);
        }
        if (!('retryIn' in claim)) return claim;
        return { ...claim, retryIn: Math.min(claim.retryIn, this.pollDelay()) };
      }),
    );
  }

  renew(holds: readonly Hold[], lease: number) {
    const statuses = this.transport.sendEach<Hold, HoldStatus>(
      (sent) => `renew ${sent.map(({ id }) => id).join()}`,
      holds,
      ({ id }) => nameOfKey(id),
      (sent) => (store) => store.loads.renew(sent, lease),
      'unreachable',
    );
    return Promise.all(statuses);
  }

  commit(requests: readonly CommitRequest[]) {
    const statuses = this.transport.sendEach<CommitRequest, HoldStatus>(
      (sent) => `commit ${sent.map(({ hold, ending }) => `${hold.id} ${ending.action}`).join()}`,
      requests,
      ({ hold }) => nameOfKey(hold.id),
      (sent) => (store) => store.loads.commit(sent),
      'unreachable',
    );
    return Promise.all(
      requests.map(async ({ hold: { id, token }, process }, index) => {
        const status = await statuses[index]!;
        if (status === 'unreachable' && token) this.releaseLater(id, token, process);
        return status;
      }),
    );
  }

  isRunning(id: string) {
    return this.linkOf(id).send('isRunning', (store) => store.loads.isRunning(id));
  }

  private linkOf(id: string) {
    return this.transport.to(nameOfKey(id));
  }

  private releaseLater(id: string, token: string, process: string) {
    const request = {
      hold: { id, token, base: '' },
      process,
      ending: { action: 'release' },
    } as const;
    this.transport.releaseLater(token, () =>
      this.linkOf(id).send(`release ${id}`, (store) => store.loads.commit([request])),
    );
  }
}
