import type { Socket } from 'node:net';
import { performance } from 'node:perf_hooks';
import { judgeShard, type ShardRecord, type Verdict, type Witnessed } from '../../continuity.js';
import type { Keyspace } from '../keyspace.js';
import { randomPrefix } from '../scripts/script.js';
import type { Connection } from './connection.js';
import { parseVisit, RECORD_NOTICE, type Step, VISIT } from './record.js';
import type { Reply } from './request.js';
import { keyIn } from './shard-sweep.js';
import type { Shard } from './shard.js';
import type { Transport } from './transport.js';

/** One look at a shard's record. */
export interface Visit {
  readonly shard: Shard;
  readonly socket: Socket;
  readonly record: ShardRecord;
  readonly verdict: Verdict;
}

type Seen = Omit<Witnessed, 'age'> & { readonly at: number };
type SlotRange = [from: number, to: number, primary: [host: string, port: number, id: string]];

/** Reads and writes the shards' records, and remembers what this process has seen of them. */
export class Witness {
  /** By the record's key, which stays the same through a failover. */
  private readonly seen = new Map<string, Seen>();
  private readonly lastHeard = new Map<string, string>();
  private readonly recordKeys = new Map<Shard, string>();
  /** The commands that the user lacks. They are tried until there are none. */
  private denied: string | undefined;

  constructor(
    private readonly connection: Connection,
    private readonly transport: Transport,
    private readonly keys: Keyspace,
  ) {}

  /** Learns of the counts of other processes. Returns nothing for any other notice. */
  hear(type: string, text: string): 'same' | 'changed' | undefined {
    if (type !== RECORD_NOTICE) return undefined;
    const [state, term, count, ...rest] = text.split(' ');
    const key = rest.join(' ');
    const seen = this.seen.get(key);
    if (seen && seen.term === term) {
      this.remember(key, seen, Number(count));
      return 'same';
    }
    const isRepeat = this.lastHeard.get(key) === `${state} ${term}`;
    this.lastHeard.set(key, `${state} ${term}`);
    return isRepeat ? 'same' : 'changed';
  }

  /** Resolves to nothing if the shard has no slot for a record, or has lost the slot. */
  async visit(shard: Shard, step: Step, term = ''): Promise<Visit | undefined> {
    const key = (step !== 'check' && this.recordKeys.get(shard)) || (await this.findKey(shard));
    if (!key) return undefined;
    const { connection, transport } = this;
    const [seen, sentAt, setClock] = [
      this.seen.get(key),
      performance.now(),
      transport.clock.sample(),
    ];
    const isTrial = step === 'check' && this.denied !== '';
    const args = [1, key, this.keys.channel, step, term, randomPrefix(), Number(isTrial)];
    let sent: Reply | undefined;
    const reply = await shard.scripts.run(VISIT, (name, body) =>
      transport.send<string[]>(key, 'read', () => (sent = connection.send(name, [body, ...args]))),
    );
    const socket = sent?.request?.socket;
    if (!socket || socket !== shard.node?.stream) return void this.recordKeys.delete(shard);

    const { record, denied, time } = parseVisit(reply);
    if (step === 'check') setClock(time);
    if (isTrial) this.reportDenied(denied);
    // A server with no record is most often empty. One that cannot be swept must still be of use.
    const isBlank = record.state === 'trusted' && !record.previous && record.term !== seen?.term;
    const isExcused = isBlank && /scan|unlink/.test(this.denied ?? '');
    const witnessed =
      seen && !isExcused ? { ...seen, age: Math.ceil(sentAt - seen.at) } : undefined;
    const verdict = judgeShard(record, witnessed);
    if (verdict === 'believe' || verdict === 'sweep') {
      this.remember(key, record, record.count + Number(step === 'count'));
    }
    return { shard, socket, record, verdict };
  }

  private remember(key: string, { server, term }: Seen | ShardRecord, count: number): void {
    const seen = this.seen.get(key);
    if (seen?.term === term && seen.count >= count) return;
    this.seen.set(key, { server, term, count, at: performance.now() });
  }

  /**
   * After any change a node is asked for its slots itself. Just after a failover, the client may know only one of
   * them, and would look for the record under another key.
   */
  private async findKey(shard: Shard): Promise<string | undefined> {
    const { connection, transport } = this;
    let isOwn = (slot: number): boolean => connection.ownerOf(slot) === shard.address;
    const last = shard.isTrusted && this.recordKeys.get(shard);
    if (last && last === keyIn(isOwn, 'record', connection, this.keys)) return last;
    if (connection.cluster) {
      const ranges = await transport.sendTo<SlotRange[]>(shard.address, 'cluster', ['slots']);
      const ownerOf = (slot: number): string | undefined =>
        ranges.find(([from, to]) => slot >= from && slot <= to)?.[2][2];
      const slot = connection.cluster.slots.findIndex((nodes) => nodes?.[0] === shard.address);
      const id = ownerOf(slot);
      if (id === undefined) return undefined;
      isOwn = (each) => ownerOf(each) === id;
    }
    const key = keyIn(isOwn, 'record', connection, this.keys);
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
    this.transport.report(
      new Error(`Add \`${denied}\` to the ACL. ${when}, ${effect} without it.`),
    );
  }
}
