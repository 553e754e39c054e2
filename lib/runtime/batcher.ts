import type { Runtime } from './runtime.js';

/** Collects the requests of one tick, and sends them as one set, or in parts of `partSize`. */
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
    if (this.requests.push(request) === 1) this.runtime.soon(this.flush);
    return new Promise((resolve) => this.resolvers.push(resolve));
  }

  private readonly flush = (): void => {
    const { requests, resolvers } = this;
    [this.requests, this.resolvers] = [[], []];
    for (let start = 0; start < requests.length; start += this.partSize) {
      void this.send(requests.slice(start, start + this.partSize)).then((replies) => {
        replies.forEach((reply, index) => resolvers[start + index]!(reply));
      });
    }
  };
}
