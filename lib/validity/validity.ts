import type { CallContext } from '../runtime/call-context.js';
import type { Runtime } from '../runtime/runtime.js';
import type { Store } from '../store/store.interface.js';
import { Sources, type Subject } from './sources.js';
import type { Tags } from './stamps.js';
import type { Follower, ValidityFace } from './validity.interface.js';

/** Collects what each load reads. */
export class Validity implements ValidityFace {
  private follower: Follower | undefined;

  constructor(
    private readonly store: Store,
    private readonly stamps: Tags,
    private readonly context: CallContext,
    private readonly runtime: Runtime,
  ) {}

  get sources(): Sources | undefined {
    return this.context.isIdle ? undefined : this.context.find(Sources);
  }

  follow(follower: Follower): void {
    this.follower = follower;
  }

  begin(subject: Subject): Sources {
    return new Sources(subject, this.runtime.moment());
  }

  complete(sources: Sources): void | Promise<void> {
    return this.follower?.complete(sources);
  }

  async evict(names: readonly string[]): Promise<void> {
    await Promise.allSettled([this.store.logTags(names)]);
    await this.store.evictTags(names);
  }

  async stampOf(name: string, keepFor: number): Promise<string | undefined> {
    return (await this.stamps.take([name], keepFor))?.[0]?.[1];
  }
}
