import type { Runtime } from './runtime.js';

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
      replies.forEach((reply, index) => resolvers[index]!(reply));
    });
  };
}
