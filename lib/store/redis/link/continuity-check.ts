import type { Socket } from 'node:net';
import { performance } from 'node:perf_hooks';
import { setTimeout as sleep } from 'node:timers/promises';
import { CacheUnavailableError } from '../../../errors.js';
import type { Keyspace } from '../keyspace.js';
import type { Connection } from './connection.js';
import type { Shard } from './shard.js';
import type { Transport } from './transport.js';
import { type Visit, Witness } from './witness.js';

const RETRY_EVERY = 100;
const REVIEW_EVERY = 10_000;
const IN_DOUBT =
  'Redis has restarted or failed over, and may have lost evictions. Its entries are not used until they are confirmed or deleted.';

interface Effects {
  /** Resolves to whether a sweep of that primary, begun after `since`, has finished. */
  sweep(shard: string, since: number): Promise<boolean>;
  /** What this process holds in memory may have come from a server that had lost evictions. */
  cleared(): void;
  /** Another server has taken this address. */
  replaced(shard: string): void;
}

/** Acts on the verdicts of `judgeShard`: it trusts a connection, or has its server swept first. */
export class ContinuityCheck {
  private readonly witness: Witness;
  private readonly checks = new Map<Shard, Promise<void>>();
  private readonly counts = new Map<Shard, Promise<void>>();
  private readonly mending = new Set<Shard>();
  private reviewedAt = performance.now();
  private isStarted = false;
  private readonly closing = new AbortController();

  constructor(
    private readonly connection: Connection,
    private readonly transport: Transport,
    keys: Keyspace,
    private readonly effects: Effects,
  ) {
    this.witness = new Witness(connection, transport, keys);
  }

  /** Checks each primary now and whenever it may have changed, so that an idle process can vouch. */
  async start(): Promise<void> {
    if (this.closing.signal.aborted) return;
    this.isStarted = true;
    this.connection.onReady(() => void this.review());
    await this.checkAll(this.connection.knownShards());
  }

  close(): void {
    this.closing.abort();
  }

  /** Returns whether the notice is of no concern to the store. */
  hear({ type, name }: { type: string; name: string }): boolean {
    const news = this.witness.hear(type, name);
    if (this.isStarted && (type === 'gap' || news === 'changed')) void this.review();
    return news !== undefined;
  }

  /** Clocks drift, and a proxy may change servers unseen. A process that only hits would not notice. */
  reviewIfDue(): void {
    if (performance.now() - this.reviewedAt > REVIEW_EVERY) void this.review();
  }

  /** For a server that was away. */
  async recheck(key: string): Promise<void> {
    if (this.isStarted) await this.check(this.transport.shards.of(key));
  }

  /** Checks the server behind a socket that has answered a read of `key`. Never rejects. */
  async checkSource(key: string, socket: Socket | undefined): Promise<void> {
    const { shards } = this.transport;
    if (shards.trusted.had(socket)) return;
    const owner = shards.of(key);
    // While a slot is being moved, another shard than its owner may answer.
    const known = owner.isTrusted ? this.connection.knownShards() : [];
    const source = known.map((at) => shards.at(at)).find(({ node }) => node?.stream === socket);
    await this.check(source ?? owner);
  }

  /**
   * Counts an eviction that has been sent to a primary. The count runs after it, so a server that has
   * the count has the eviction. Those that are sent together share one.
   */
  count(address: string, key?: string): Promise<void> {
    const shard = this.transport.shards.at(address);
    let counted = this.counts.get(shard);
    if (counted) return counted;
    counted = Promise.resolve().then(async () => {
      this.counts.delete(shard);
      if (this.accept(await this.witness.visit(shard, 'count')) || !key) return;
      // The record was on another shard: after a failover, or as its slot has been moved.
      this.accept(await this.witness.visit(this.transport.shards.of(key), 'count'));
    });
    this.counts.set(shard, counted);
    return counted;
  }

  private async review(): Promise<void> {
    this.reviewedAt = performance.now();
    await this.checkAll(await this.connection.shards().catch(() => []));
  }

  /** An outage is left to the commands that meet it. */
  private async checkAll(addresses: string[]): Promise<void> {
    if (!this.connection.isReady) return;
    const shards = addresses.map((address) => this.transport.shards.at(address));
    await Promise.all(
      shards.map(async (shard) => {
        // One that is on its way may be from before the reason for this one.
        await this.checks.get(shard);
        await this.check(shard);
      }),
    );
  }

  /** Resolves when the shard is trusted or in doubt, or the check has failed. */
  private check(shard: Shard): Promise<void> {
    let check = this.checks.get(shard);
    if (check) return check;
    check = this.visitAndVouch(shard)
      .then((visit) => void this.accept(visit))
      .catch(() => {})
      .finally(() => this.checks.delete(shard));
    this.checks.set(shard, check);
    return check;
  }

  private async visitAndVouch(shard: Shard): Promise<Visit | undefined> {
    const visit = await this.witness.visit(shard, 'check');
    if (visit?.verdict !== 'vouch') return visit;
    return this.witness.visit(shard, 'vouch', visit.record.term);
  }

  /** Returns whether the visit has reached its shard. */
  private accept(visit: Visit | undefined): boolean {
    if (!visit) return false;
    const { shard, verdict, socket, record } = visit;
    if (verdict === 'believe') {
      const isReplaced = shard.server !== undefined && shard.server !== record.server;
      shard.trust(socket, record.server);
      if (isReplaced) this.effects.replaced(shard.address);
      return true;
    }
    shard.distrust();
    if (verdict === 'doubt' || verdict === 'sweep') this.effects.cleared();
    if (verdict === 'vouch') void this.check(shard);
    else void this.mend(visit);
    return true;
  }

  /** Keeps the shard in doubt until a visit believes it. Until then, the process is degraded. */
  private async mend(first: Visit): Promise<void> {
    const { shard } = first;
    shard.doubt = IN_DOUBT;
    this.transport.startRecovery(new CacheUnavailableError(IN_DOUBT));
    if (this.mending.has(shard)) return;
    this.mending.add(shard);
    let visit: Visit | undefined = first;
    const { signal } = this.closing;
    while (shard.doubt && !signal.aborted) {
      visit = await this.act(shard, visit).catch(() => undefined);
      this.accept(visit);
      if (!visit) await sleep(RETRY_EVERY, undefined, { signal }).catch(() => {});
      // It is no primary any more. If it is one again, it is checked as any new connection.
      if (!visit && !this.connection.knownShards().includes(shard.address)) shard.doubt = '';
    }
    this.mending.delete(shard);
  }

  /** Resolves to nothing if it has to wait. */
  private async act(shard: Shard, visit: Visit | undefined): Promise<Visit | undefined> {
    if (!visit) return this.visitAndVouch(shard);
    const { term, age } = visit.record;
    if (visit.verdict === 'doubt') return this.witness.visit(shard, 'doubt', term);
    if (visit.verdict !== 'sweep') return undefined;
    if (!(await this.effects.sweep(shard.address, performance.now() - age))) return undefined;
    return this.witness.visit(shard, 'swept', term);
  }
}
