import type { Cancel, Runtime } from './runtime.js';

/** Keeps leases alive. One timer serves all the members, and runs only while there are any. */
export class Renewer<Member> {
  private readonly members = new Set<Member>();
  private cancel: Cancel | undefined;

  /** `renew` is called every `interval`, whether or not its last call has been answered. */
  constructor(
    private readonly runtime: Runtime,
    private readonly interval: number,
    private readonly renew: (members: Member[]) => unknown,
  ) {}

  get all(): Member[] {
    return [...this.members];
  }

  has(member: Member): boolean {
    return this.members.has(member);
  }

  /** `age` is how much of its lease has gone already. */
  add(member: Member, age = 0): void {
    this.members.add(member);
    this.cancel ??= this.runtime.after(this.interval - age, this.beat);
  }

  delete(member: Member): void {
    if (!this.members.delete(member) || this.members.size > 0) return;
    this.cancel?.();
    this.cancel = undefined;
  }

  private readonly beat = (): void => {
    this.cancel = this.runtime.after(this.interval, this.beat);
    this.renew(this.all);
  };
}
