import type { Cancel, Runtime } from './runtime.js';

/**
 * Collects the requests of one tick, and sends them as one set. A set of `partSize` goes at once,
 * so that the store works on it while this process makes the next.
 */
export class Batcher<Request, Reply> {
  private requests: Request[] = [];
  private resolvers: ((reply: Reply) => void)[] = [];

  /** `send` gives the replies in the order of the requests, and never rejects. */
  constructor(
    private readonly runtime: Runtime,
    private readonly send: (requests: Request[]) => Promise<readonly Reply[]>,
    private readonly partSize = Infinity,
  ) {}

  add(request: Request): Promise<Reply> {
    const reply = new Promise<Reply>((resolve) => this.resolvers.push(resolve));
    const count = this.requests.push(request);
    if (count === this.partSize) this.flush();
    else if (count === 1) this.runtime.soon(this.flush);
    return reply;
  }

  private readonly flush = (): void => {
    const { requests, resolvers } = this;
    if (requests.length === 0) return;
    [this.requests, this.resolvers] = [[], []];
    void this.send(requests).then((replies) => {
      for (let at = 0; at < resolvers.length; at++) resolvers[at]!(replies[at]!);
    });
  };
}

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

  get size(): number {
    return this.members.size;
  }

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
