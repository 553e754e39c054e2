import type { Runtime } from '../runtime/runtime.js';
import type { HoldStatus } from '../store/load-store.interface.js';
import type { Stamped, StampRequest, Store, Stored } from '../store/store.interface.js';
import type { StampedNames } from '../values/envelope.js';

/** A stamp outlives its entries by this much, so that an entry never expires early. */
const MARGIN = 1_000;

type Replies = Map<string, Stamped | undefined>;

/** The rule for a stored entry: it is valid while each of its names has the stamp that it lists. */
export function statusOf(listed: StampedNames, current: (name: string) => Stored): HoldStatus {
  let status: HoldStatus = 'held';
  for (const pair of listed) {
    // Every hit comes here, and a destructuring would cost it an iterator.
    const stamp = pair[1];
    const now = current(pair[0]);
    if (now === undefined) status = 'unreachable';
    else if (now !== stamp) return 'fenced';
  }
  return status;
}

/** The first of an entry's names whose stamp is gone. */
export function evictedName(
  listed: StampedNames,
  current: (name: string) => Stored,
): string | undefined {
  return listed.find((pair) => statusOf([pair], current) === 'fenced')?.[0];
}

/** For an entry that is not stored, but which an eviction must still drop from memory. */
export function unstamped(names: readonly string[]): StampedNames {
  return names.map((name) => [name, '']);
}

/** Gets the stamps of names. One tick's requests go as one set, with each name once. Never rejects. */
export class Stamps {
  /** Those that have not been sent yet, and the replies that they share. */
  private requests = new Map<string, StampRequest>();
  private replies: Promise<Replies> | undefined;

  constructor(
    private readonly store: Store,
    private readonly runtime: Runtime,
  ) {}

  /** The stamps for a write that is at most `within` away; nothing if the store cannot say. */
  async take(names: readonly string[], within: number): Promise<Stamped[] | undefined> {
    const replies = await this.ask(names, within, within);
    const taken = names.map((name) => replies.get(name));
    return taken.includes(undefined) ? undefined : (taken as Stamped[]);
  }

  /** Whether the stamps still stand. They are kept for an entry that is kept for `keepFor`. */
  async confirm(listed: StampedNames, keepFor: number): Promise<HoldStatus> {
    if (listed.length === 0) return 'held';
    const names = listed.map(([name]) => name);
    const replies = await this.ask(names, keepFor, 0);
    return statusOf(listed, (name) => replies.get(name)?.stamp);
  }

  async current(name: string, keepFor: number): Promise<string | undefined> {
    return (await this.ask([name], keepFor, 0)).get(name)?.stamp;
  }

  private ask(names: readonly string[], keepFor: number, notesFor: number): Promise<Replies> {
    for (const name of names) {
      const other = this.requests.get(name);
      this.requests.set(name, {
        name,
        keepFor: Math.max(keepFor + MARGIN, other?.keepFor ?? 0),
        notesFor: Math.max(notesFor, other?.notesFor ?? 0),
      });
    }
    return (this.replies ??= new Promise((resolve) =>
      this.runtime.soon(() => resolve(this.send())),
    ));
  }

  private async send(): Promise<Replies> {
    const requests = [...this.requests.values()];
    [this.requests, this.replies] = [new Map<string, StampRequest>(), undefined];
    const replies = await this.store.stamp(requests);
    return new Map(requests.map(({ name }, index) => [name, replies[index]]));
  }
}
