import { CacheUnavailableError } from '../../../lib/errors.js';
import { judgeShard, type Witnessed } from '../../../lib/store/continuity.js';
import { type Command, Connection } from './connection.js';
import type { Network } from './network.js';
import type { Server, Step } from './server.js';
import type { VirtualRuntime } from './virtual-runtime.js';

export const AWAY = new CacheUnavailableError('The server is away.');

/** One process's way to one shard. It uses a server only once `judgeShard` believes it. */
export class Link {
  readonly connection: Connection;
  state: 'up' | 'down' | 'closed' = 'up';
  /** When the state last became `down`, on the scheduler's clock. */
  downSince = 0;
  private believed: string;
  private seen: (Omit<Witnessed, 'age'> & { at: number }) | undefined;

  constructor(
    process: string,
    shard: number,
    private readonly network: Network,
    runtime: VirtualRuntime,
    timeout: number,
    private readonly onDown: (error: CacheUnavailableError) => void,
  ) {
    this.connection = new Connection(process, shard, network, runtime, timeout, {
      timedOut: (error) => this.fail(error),
      reconnected: () => network.servers[shard]!.id !== this.believed && this.fail(AWAY),
    });
    const record = network.servers[shard]!.visit('check');
    [this.believed, this.seen] = [record.server, { ...record, at: 0 }];
  }

  /** Rejects at once if the server is known to be away. */
  send<T>(name: string, command: Command<T>) {
    return this.state === 'up' ? this.connection.send(name, command) : Promise.reject(AWAY);
  }

  /** Sends a command that the shard must not forget. */
  async sendEviction<T>(name: string, command: Command<T>) {
    if (this.state !== 'up') throw AWAY;
    let reply!: T;
    const { verdict } = await this.visit(name, 'count', '', async (server) => {
      reply = await command(server.store, server);
    });
    if (verdict === 'believe') return reply;
    this.fail(AWAY);
    throw AWAY;
  }

  /** Brings it up, if the server answers and can be believed. Never rejects. */
  async probe() {
    try {
      let visit = await this.visit('probe', 'check');
      while (visit.verdict !== 'believe') {
        const { verdict, record } = visit;
        if (verdict === 'wait') return;
        if (verdict === 'sweep') await this.sweep();
        visit = await this.visit(verdict, verdict === 'sweep' ? 'swept' : verdict, record.term);
      }
      this.believed = visit.record.server;
      if (this.state === 'down') this.state = 'up';
    } catch {
      // The next probe tries again.
    }
  }

  /** As if the process had started anew. */
  forgetRecord() {
    this.seen = undefined;
  }

  close() {
    this.state = 'closed';
    this.connection.failAll(AWAY);
  }

  private async visit(name: string, step: Step, term = '', first?: (to: Server) => Promise<void>) {
    const { scheduler } = this.network;
    const witnessed = this.seen && { ...this.seen, age: scheduler.now - this.seen.at };
    const record = await this.connection.send(name, async (_, server) => {
      await first?.(server);
      return server.visit(step, term);
    });
    const verdict = judgeShard(record, witnessed);
    const count = record.count + Number(step === 'count');
    const isNews = this.seen?.term !== record.term || this.seen.count < count;
    if (isNews && (verdict === 'believe' || verdict === 'sweep')) {
      this.seen = { server: record.server, term: record.term, count, at: scheduler.now };
    }
    return { record, verdict };
  }

  private async sweep() {
    for (const kind of ['entry', 'stamp'] as const) {
      await this.connection.send(`sweep each ${kind}`, async (store, server) => {
        server.beginLedger();
        server.delete(kind);
        this.network.sweptAt = this.network.scheduler.now;
        if (kind === 'stamp') store.notices$.next({ type: 'cleared', name: '' });
      });
    }
  }

  private fail(error: CacheUnavailableError) {
    if (this.state === 'closed') return;
    if (this.state === 'up') this.downSince = this.network.scheduler.now;
    this.state = 'down';
    this.onDown(error);
    this.connection.failAll(error);
  }
}
