import type { Socket } from 'node:net';
import { performance } from 'node:perf_hooks';
import { setTimeout as sleep } from 'node:timers/promises';
import { CacheUnavailableError } from '../../../errors.js';
import { randomId } from '../../../runtime/runtime.js';
import { judgeShard, type ShardRecord, type Verdict, type Witnessed } from '../../continuity.js';
import type { Stored } from '../../store.interface.js';
import { RECORD_NOTICE, VISIT } from '../scripts/fleet.js';
import type { Link } from './link.js';
import type { Reply } from './request.js';
import type { Shard } from './shard.js';

const RETRY_EVERY = 100;
const REVIEW_EVERY = 10_000;
/** A server that goes back in time behind an open connection is read for less than a second. */
export const REREAD_EVERY = 900;
const IN_DOUBT =
  'Redis has restarted or failed over, and may have lost evictions. Its entries are not used until they are confirmed or deleted.';

/** The last three do nothing if the record is in another term than the one that is given. */
type Step = 'check' | 'count' | 'vouch' | 'doubt' | 'swept';

/** One look at a shard's record. The record is without the eviction that the look has counted. */
interface Visit {
  readonly socket: Socket;
  readonly record: ShardRecord;
  readonly verdict: Verdict;
}

interface Effects {
  /** Resolves to whether a sweep of that primary, begun after `since`, has finished. */
  sweep(shard: Shard, since: number): Promise<boolean>;
  /** What this process holds in memory may have come from a server that had lost evictions. */
  cleared(): void;
  /** Another server has taken this address. */
  replaced(shard: Shard): void;
}

/**
 * Keeps the shards' records, and acts on the verdicts of `judgeShard`: it trusts a connection, or
 * has its server swept first.
 */
export class ContinuityCheck {
  /** Clocks drift, and a proxy may change servers unseen. A process that only hits would not notice. */
  private reviewAt = performance.now() + REVIEW_EVERY;
  /** By the record's key, which stays the same through a failover. */
  private readonly seen = new Map<string, Omit<Witnessed, 'age'> & { readonly at: number }>();
  private readonly lastHeard = new Map<string, string>();
  private readonly recordKeys = new Map<Shard, string>();
  private readonly checks = new Map<Shard, Promise<void>>();
  private readonly counts = new Map<Shard, Promise<void>>();
  private readonly mending = new Set<Shard>();
  /** The `+commands` that the user lacks. They are tried until there are none. */
  private denied: string | undefined;

  constructor(
    private readonly link: Link,
    private readonly effects: Effects,
  ) {}

  /** Checks each primary now and whenever it may have changed, so that an idle process can vouch. */
  async start(): Promise<void> {
    if (this.link.state === 'closed') return;
    this.link.recovery.onBack = (shard) => this.check(shard);
    this.link.connection.listen('ready', () => void this.review());
    await this.checkAll();
  }

  /** Learns of the counts of other processes. Returns whether the notice is of such a count. */
  hear({ type, name }: { type: string; name: string }): boolean {
    const isStarted = this.link.recovery.onBack !== undefined;
    if (type === 'gap' && isStarted) void this.review();
    if (type !== RECORD_NOTICE) return false;
    const [state, term, count, ...rest] = name.split(' ');
    const key = rest.join(' ');
    const seen = this.seen.get(key);
    if (seen && seen.term === term) this.remember(key, seen, Number(count));
    else if (this.lastHeard.get(key) !== `${state} ${term}`) {
      this.lastHeard.set(key, `${state} ${term}`);
      if (isStarted) void this.review();
    }
    return true;
  }

  /**
   * The key of a shard's record, for a read to bring along, and what to do with its text. Unless
   * that has all that this process has seen, the shard is checked before any reply is used.
   */
  reread(shard: Shard, beside: string): { key: string; compare(text: Stored): void } | undefined {
    if (performance.now() > this.reviewAt) void this.review();
    const key = this.recordKeys.get(shard);
    const seen = key && this.seen.get(key);
    if (!seen || key === beside) return undefined;
    const compare = (text: Stored): void => {
      const [, term, , , count] = text?.split(' ') ?? [];
      if (term !== seen.term || Number(count) < seen.count) shard.distrust();
    };
    return { key, compare };
  }

  /** Checks the server behind a socket that has answered for `owner`. Never rejects. */
  async checkSource(owner: Shard, socket: Socket | undefined): Promise<void> {
    const { shards } = this.link;
    if (shards.trusts(socket)) return;
    // While a slot is being moved, another shard than its owner may answer.
    const source = owner.isTrusted && shards.primaries.find(({ node }) => node?.stream === socket);
    await this.check(source || owner);
  }

  /**
   * Counts an eviction that has been sent to a primary, so that a server that has lost it is not
   * believed. The count runs after it, so a server that has the count has the eviction. Those that
   * are sent together share one.
   */
  count(shard: Shard, key?: string): Promise<void> {
    const countOn = async (to: Shard): Promise<boolean> =>
      this.accept(to, await this.visit(to, 'count'));
    let counted = this.counts.get(shard);
    counted ??= Promise.resolve().then(async () => {
      this.counts.delete(shard);
      // The record may be on another shard: after a failover, or as its slot has been moved.
      if (!(await countOn(shard)) && key) await countOn(this.link.shards.of(key));
    });
    this.counts.set(shard, counted);
    return counted;
  }

  private async review(): Promise<void> {
    this.reviewAt = performance.now() + REVIEW_EVERY;
    await this.link.connection.refreshSlots().then(
      () => this.checkAll(),
      () => {},
    );
  }

  /** An outage is left to the commands that meet it. */
  private async checkAll(): Promise<void> {
    if (!this.link.connection.isReady) return;
    const checkAnew = async (shard: Shard): Promise<void> => {
      // One that is on its way may be from before the reason for this one.
      await this.checks.get(shard);
      await this.check(shard);
    };
    await Promise.all(this.link.shards.primaries.map(checkAnew));
  }

  /** Resolves when the shard is trusted or in doubt, or the check has failed. */
  private check(shard: Shard): Promise<void> {
    let check = this.checks.get(shard);
    check ??= this.visit(shard, 'check')
      .then((visit) => void this.accept(shard, visit))
      .catch(() => {})
      .finally(() => this.checks.delete(shard));
    this.checks.set(shard, check);
    return check;
  }

  /** Returns whether the visit has reached its shard. */
  private accept(shard: Shard, visit: Visit | undefined): boolean {
    if (!visit) return false;
    const { verdict, socket, record } = visit;
    if (verdict === 'believe') {
      const isReplaced = shard.server !== undefined && shard.server !== record.server;
      shard.trust(socket, record.server);
      shard.rereadAt = performance.now() + REREAD_EVERY;
      if (isReplaced) this.effects.replaced(shard);
      return true;
    }
    shard.distrust();
    if (verdict === 'doubt' || verdict === 'sweep') this.effects.cleared();
    void this.mend(shard, visit);
    return true;
  }

  /** Keeps the shard in doubt until a visit believes it. Until then, the process is degraded. */
  private async mend(shard: Shard, visit: Visit | undefined): Promise<void> {
    shard.doubt = IN_DOUBT;
    this.link.recovery.start(new CacheUnavailableError(IN_DOUBT));
    if (this.mending.has(shard)) return;
    this.mending.add(shard);
    while (shard.doubt && this.link.state !== 'closed') {
      visit = await this.act(shard, visit).catch(() => undefined);
      if (this.accept(shard, visit)) continue;
      await sleep(RETRY_EVERY, undefined, { ref: false });
      // It is no primary any more. If it is one again, it is checked as any new connection.
      if (!this.link.shards.primaries.includes(shard)) shard.doubt = '';
    }
    this.mending.delete(shard);
  }

  /** Resolves to nothing if it has to wait. */
  private async act(shard: Shard, visit: Visit | undefined): Promise<Visit | undefined> {
    if (!visit) return this.visit(shard, 'check');
    const { term, age } = visit.record;
    if (visit.verdict === 'doubt') return this.visit(shard, 'doubt', term);
    if (visit.verdict !== 'sweep') return undefined;
    if (!(await this.effects.sweep(shard, performance.now() - age))) return undefined;
    return this.visit(shard, 'swept', term);
  }

  /** Resolves to nothing if the shard has no slot for a record, or has lost the slot. */
  private async visit(shard: Shard, step: Step, expected = ''): Promise<Visit | undefined> {
    const key = (step !== 'check' && this.recordKeys.get(shard)) || (await this.findKey(shard));
    if (!key) return undefined;
    const [seen, sentAt] = [this.seen.get(key), performance.now()];
    const isTrial = step === 'check' && this.denied !== '';
    const args = [this.link.keys.channel, step, expected, randomId(), Number(isTrial)];
    let sent: Reply | undefined;
    const onSent = (reply: Reply): void => void (sent = reply);
    const reply = await this.link.run<string[]>(VISIT, [key], args, 'read', { onSent });
    const socket = sent?.request?.socket;
    if (!socket || socket !== shard.node?.stream) return void this.recordKeys.delete(shard);

    const [server = '', term = '', state, previous = '', denied = ''] = reply;
    const [age = 0, count = 0, inherited = 0, time = 0] = reply.slice(5).map(Number);
    const record = { server, term, age, state, count, previous, inherited } as ShardRecord;
    if (step === 'check') this.link.connection.setClock(time, sentAt);
    if (isTrial) this.reportDenied(denied.trim());
    // A server with no record is most often empty. One that cannot be swept must still be of use.
    const isBlank = state === 'trusted' && !previous && term !== seen?.term;
    const isExcused = isBlank && /scan|unlink/.test(this.denied ?? '');
    const witnessed =
      seen && !isExcused ? { ...seen, age: Math.ceil(sentAt - seen.at) } : undefined;
    const verdict = judgeShard(record, witnessed);
    // Once only: a server that refuses writes would ask for it again and again.
    if (verdict === 'vouch' && step !== 'vouch') return this.visit(shard, 'vouch', term);
    if (verdict === 'believe' || verdict === 'sweep') {
      this.remember(key, record, count + Number(step === 'count'));
    }
    return { socket, record, verdict };
  }

  private remember(key: string, { server, term }: Omit<Witnessed, 'age'>, count: number): void {
    const seen = this.seen.get(key);
    if (seen?.term === term && seen.count >= count) return;
    this.seen.set(key, { server, term, count, at: performance.now() });
  }

  /** After any change a node is asked for its slots itself. */
  private async findKey(shard: Shard): Promise<string | undefined> {
    const { connection, keys } = this.link;
    const isOwn = (slot: number): boolean => connection.ownerOf(slot) === shard.address;
    const last = shard.isTrusted && this.recordKeys.get(shard);
    if (last && last === keys.firstIn('record', isOwn)) return last;
    const key = keys.firstIn('record', await this.link.slotsOf(shard));
    if (key) this.recordKeys.set(shard, key);
    return key;
  }

  private reportDenied(denied: string): void {
    if (denied === this.denied) return;
    this.denied = denied;
    if (!denied) return;
    const effect = denied.includes('+info')
      ? 'evicted entries may be served again'
      : 'the cache may stay unused';
    const when = 'After a restart from a snapshot or a failover';
    const advice = `Add \`${denied}\` to the ACL. ${when}, ${effect} without it.`;
    this.link.observer.fault(new Error(advice));
  }
}
