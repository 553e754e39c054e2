import slotOf from 'cluster-key-slot';
import { idInName } from '../../runtime/store-name.js';

export type Kind = 'entry' | 'load' | 'running' | 'tag' | 'stamp' | 'ledger' | 'lock' | 'fleet';
export type Keys = [string, ...string[]];

const SLOTS = 16_384;
/** Enough to find a key for a server that has a single slot. */
const NAMES_TO_TRY = 200_000;

/** For each slot, the lowest number whose digits fall in it. Filled as a Cluster needs them. */
const numbers: number[] = [];
let nextNumber = 0;

/**
 * Names a namespace's keys: `<namespace>:{<name>}:<kind>`.
 *
 * The braces put an entry and its lock in one Cluster slot. A namespace has no braces of its own,
 * so `app:{` is never the start of a key of `app:v2`; and the kind comes last, so no name can pass
 * for another kind.
 */
export class Keyspace {
  readonly channel: string;
  /** A key that holds nothing. */
  readonly scratch: string;
  readonly firstLedger: string;
  private readonly start: string;
  /** False if a hash tag in the client's `keyPrefix` puts every key in one slot. */
  private readonly isSpread: boolean;

  /** `keyPrefix` is applied here, as ioredis leaves it off channels and SCAN patterns. */
  constructor(
    private readonly server: { readonly keyPrefix: string; readonly enforcesSlots: boolean },
    namespace: string,
  ) {
    this.start = `${server.keyPrefix}${namespace}:{`;
    this.channel = this.key('fleet', 'notices');
    this.scratch = this.key('fleet', 'probe');
    this.firstLedger = this.key('ledger', '0');
    this.isSpread = slotOf(this.firstLedger) !== slotOf(this.key('ledger', '1'));
  }

  /**
   * A Cluster has a ledger in each slot, so a name's note and stamp change in one step, move
   * together, and need no other shard. It is known only once the link has opened.
   */
  get hasManyLedgers(): boolean {
    return this.isSpread && this.server.enforcesSlots;
  }

  key(kind: Kind, name: string): string {
    return `${this.start}${name}}:${kind}`;
  }

  /** The name that `key` was given. */
  nameIn(key: string): string {
    return key.slice(this.start.length, key.lastIndexOf('}'));
  }

  stampOf(name: string): string {
    const id = idInName(name);
    return id === undefined ? this.key('tag', name) : this.key('stamp', id);
  }

  record(name: string, beside?: string): string {
    return beside === undefined ? this.key('fleet', name) : `${this.stampOf(beside)}:${name}:fleet`;
  }

  /** The entry, its lock, its running loads, its ledger, and where each token leaves a result. */
  ofLoad(id: string, ...tokens: string[]): Keys {
    const start = `${this.start}${id}}:`;
    const entry = `${start}entry`;
    const keys: Keys = [entry, `${start}load`, `${start}running`, this.ledgerBeside(entry)];
    for (const token of tokens) keys.push(`${start}result-${token}`);
    return keys;
  }

  /** The stamp and its ledger. For a key's name, the entry and its lock come before those. */
  ofName(name: string): Keys {
    const [id, stamp] = [idInName(name), this.stampOf(name)];
    const keys: Keys = [stamp, this.ledgerBeside(stamp)];
    return id === undefined ? keys : [this.key('entry', id), this.key('load', id), ...keys];
  }

  ledgerBeside(key: string): string {
    return this.hasManyLedgers ? this.ledgerIn(slotOf(key)) : this.firstLedger;
  }

  ledgers(isOwn: (slot: number) => boolean = () => true): string[] {
    if (!this.hasManyLedgers) return [this.firstLedger];
    return [...Array(SLOTS).keys()].filter(isOwn).map((slot) => this.ledgerIn(slot));
  }

  /** The first key of the series `<stem>-0`, `<stem>-1` ... that is in one of a shard's slots. */
  firstIn(stem: string, isOwn: (slot: number) => boolean): string | undefined {
    for (let index = 0; index < (this.isSpread ? NAMES_TO_TRY : 1); index++) {
      const key = this.key('fleet', `${stem}-${index}`);
      if (isOwn(slotOf(key))) return key;
    }
    return undefined;
  }

  pattern(kind: Kind): string {
    return `${this.start.replace(/[\\*?[\]]/g, '\\$&')}*}:${kind}`;
  }

  private ledgerIn(slot: number): string {
    for (; numbers[slot] === undefined; nextNumber++) {
      numbers[slotOf(String(nextNumber))] ??= nextNumber;
    }
    return this.key('ledger', String(numbers[slot]));
  }
}
