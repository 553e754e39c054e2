import { CacheUnavailableError } from '../errors.js';
import { Batcher } from '../runtime/batcher.js';
import { Renewer } from '../runtime/renewer.js';
import type { Runtime } from '../runtime/runtime.js';
import { TOKEN_PREFIX_LENGTH } from '../store/load-store.interface.js';
import type {
  Claim,
  ClaimRequest,
  CommitRequest,
  Ending,
  Hold,
  HoldStatus,
  LoadStore,
} from '../store/load-store.interface.js';

/**
 * The store works on one part while this process encodes the next. Claims are not parted: processes
 * that want the same ids would each win some, and one query would become many.
 */
const COMMITS_PER_PART = 32;

export type LoadClaim = Pick<ClaimRequest, 'id' | 'mode' | 'seen' | 'keepFor' | 'awaited'>;

interface LoadLockOptions {
  /** The name of this process in the fleet. */
  readonly process: string;
  readonly lease: number;
  fault(error: Error): void;
}

/** The locks of entries. One tick's requests go as one set. */
export class LoadLocks {
  /** Each with what to call if a renewal finds it fenced. */
  private readonly held = new Map<Hold, () => void>();
  private readonly claims: Batcher<ClaimRequest, Claim>;
  private readonly checks: Batcher<Hold, HoldStatus>;
  private readonly commits: Batcher<CommitRequest, HoldStatus>;
  private readonly renewer: Renewer<Hold>;

  constructor(
    private readonly store: LoadStore,
    private readonly runtime: Runtime,
    private readonly options: LoadLockOptions,
  ) {
    this.renewer = new Renewer(runtime, options.lease / 3, (holds) => this.renew(holds));
    this.claims = new Batcher(runtime, (requests) => store.claim(requests));
    this.checks = new Batcher(runtime, (holds) => store.renew(holds, options.lease));
    this.commits = new Batcher(runtime, (requests) => store.commit(requests), COMMITS_PER_PART);
  }

  /** The caller must `keep` a hold that it wins, and `commit` it. */
  claim({ id, mode, seen, keepFor, awaited }: LoadClaim): Promise<Claim> {
    const { process, lease } = this.options;
    const tokenPrefix = this.runtime.randomId().slice(0, TOKEN_PREFIX_LENGTH);
    return this.claims.add({ id, mode, seen, keepFor, awaited, process, tokenPrefix, lease });
  }

  keep(hold: Hold, onFenced: () => void): void {
    this.held.set(hold, onFenced);
    this.renewer.add(hold);
  }

  check(hold: Hold): Promise<HoldStatus> {
    return this.checks.add(hold);
  }

  commit(hold: Hold, ending: Ending): Promise<HoldStatus> {
    if (ending.action !== 'unlock') this.forget(hold);
    return this.commits.add({ hold, process: this.options.process, ending });
  }

  /** Frees every lock, so that other processes take over at once. */
  async close(): Promise<void> {
    await Promise.all(
      [...this.held.keys()].map((hold) => this.commit(hold, { action: 'release' })),
    );
  }

  private forget(hold: Hold): void {
    this.held.delete(hold);
    this.renewer.delete(hold);
  }

  private async renew(holds: Hold[]): Promise<void> {
    const statuses = await this.store.renew(holds, this.options.lease);
    let isUnconfirmed = false;
    holds.forEach((hold, index) => {
      if (statuses[index] === 'fenced') this.held.get(hold)?.();
      isUnconfirmed ||= statuses[index] === 'unreachable' && this.held.has(hold);
    });
    if (isUnconfirmed) this.options.fault(new CacheUnavailableError('A lease was not renewed.'));
  }
}
