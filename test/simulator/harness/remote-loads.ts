import type {
  Claim,
  ClaimRequest,
  CommitRequest,
  HoldStatus,
  LoadStore,
  Stamped,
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
      requests.map(async ({ id, mode, tokenPrefix }, index) => {
        const claim = await claims[index]!;
        if (claim.status === 'unreachable' && isSent[index] && mode !== 'watch') {
          this.releaseLater(id, tokenPrefix);
        }
        if (!('retryIn' in claim)) return claim;
        return { ...claim, retryIn: Math.min(claim.retryIn, this.pollDelay()) };
      }),
    );
  }

  commit(requests: readonly CommitRequest[]) {
    const statuses = this.transport.sendEach<CommitRequest, HoldStatus>(
      (sent) => `commit ${sent.map(({ hold, step }) => `${hold.id} ${step.action}`).join()}`,
      requests,
      ({ hold }) => nameOfKey(hold.id),
      (sent) => (store) => store.loads.commit(sent),
      'unreachable',
    );
    return Promise.all(
      requests.map(async ({ hold: { id, token }, step }, index) => {
        const status = await statuses[index]!;
        if (status === 'unreachable' && token && step.action !== 'renew')
          this.releaseLater(id, token);
        return status;
      }),
    );
  }

  async stamp(lifetimes: ReadonlyMap<string, number>) {
    const replies = this.transport.sendEach<[string, number], [string, Stamped][]>(
      (sent) => `stamp ${sent.map(([name]) => name).join()}`,
      [...lifetimes],
      ([name]) => name,
      (sent) => async (store) => [...(await store.loads.stamp(new Map(sent)))].map((one) => [one]),
      [],
    );
    return new Map((await Promise.all(replies)).flat());
  }

  private linkOf(id: string) {
    return this.transport.to(nameOfKey(id));
  }

  private releaseLater(id: string, token: string) {
    const request = {
      hold: { id, token, base: '' },
      process: '',
      step: { action: 'release' },
    } as const;
    this.transport.releaseLater(token, () =>
      this.linkOf(id).send(`release ${id}`, (store) => store.loads.commit([request])),
    );
  }
}
