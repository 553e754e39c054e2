import type { ShardRecord } from '../../../lib/store/continuity.js';
import { InProcessStore } from '../../../lib/store/in-process/in-process.store.js';
import type { VirtualRuntime } from './virtual-runtime.js';

const BYTES = 64 * 1024 * 1024;

export type Step = 'check' | 'count' | 'vouch' | 'doubt' | 'swept';
type Kind = 'entry' | 'stamp';

/** One run of one shard's server: the in-process store, and what only Redis keeps. */
export class Server {
  readonly id: string;
  readonly store: InProcessStore;
  /** When the lease of each intent ends. */
  readonly intents = new Map<string, number>();
  /** Each is called once, when an intent is next recorded. */
  readonly onIntent: (() => void)[] = [];
  private record: (Omit<ShardRecord, 'age'> & { began: number }) | undefined;

  constructor(private readonly runtime: VirtualRuntime) {
    this.id = runtime.randomId().slice(0, 8);
    this.store = new InProcessStore(runtime, BYTES);
  }

  get evictions() {
    return this.record?.count ?? 0;
  }

  /** Another server, with the entries, stamps, ledger and record that this one has now. */
  snapshot() {
    const copy = new Server(this.runtime);
    const [from, to] = [this.store, copy.store];
    for (const kind of ['entry', 'stamp'] as const) {
      for (const name of this.names(kind)) {
        const [text, left] = [from['texts'].get(kind, name), from['texts'].timeLeft(kind, name)];
        if (text !== undefined && left > 0) to['texts'].set(kind, name, text, left);
      }
    }
    Object.assign(to['ledger'], from['ledger'], { notes: new Map(from['ledger']['notes']) });
    copy.record = this.record && { ...this.record };
    return copy;
  }

  names(kind: Kind) {
    const keys = [...this.store['texts']['texts'].keys()];
    return keys.filter((key) => key[0] === kind[0]).map((key) => key.slice(1));
  }

  delete(kind: Kind, names = this.names(kind)) {
    for (const name of names) this.store['texts'].delete(kind, name);
  }

  /** Notes each name and deletes its stamp, with no notice. */
  sweepStamps() {
    for (const name of this.names('stamp')) this.store['ledger'].note(name);
    this.delete('stamp');
  }

  beginLedger() {
    this.store['ledger'].beginAnew();
  }

  /** As if it had been running for long. A young ledger cannot speak for a load on another shard. */
  ageLedger() {
    this.store['ledger']['floor'] = { position: 0, time: this.runtime.now() - 3_600_000 };
  }

  /** Reads the shard's record and takes a step, as the script does. A count is not in the reply. */
  visit(step: Step, expected = ''): ShardRecord {
    const last = this.record;
    if (!last) this.beginTerm('trusted');
    else if (last.server !== this.id) {
      if (last.state === 'trusted' || last.state === 'swept') this.beginTerm('moved', last.term);
      else this.beginTerm('lost');
    } else if (last.term === expected) {
      if (step === 'doubt') this.beginTerm('lost');
      if (step === 'vouch' && last.state === 'moved') this.record = { ...last, state: 'trusted' };
      if (step === 'swept' && last.state === 'lost') this.record = { ...last, state: 'swept' };
    }
    const record = this.record!;
    if (step === 'count') this.record = { ...record, count: record.count + 1 };
    return { ...record, age: this.runtime.now() - record.began };
  }

  syncIntents(hold: string[], drop: string[], lease: number) {
    const now = this.runtime.now();
    for (const intent of drop) this.intents.delete(intent);
    const isNews = hold.some((intent) => !this.intents.has(intent));
    for (const intent of hold) this.intents.set(intent, now + lease);
    if (isNews) {
      this.store.notices$.next({ type: 'intent', name: '' });
      for (const action of this.onIntent.splice(0)) action();
    }
    const lapsed = [...this.intents.keys()].filter((intent) => this.intents.get(intent)! <= now);
    for (const intent of lapsed) this.intents.set(intent, now + lease);
    return { lapsed, isEmpty: this.intents.size === 0 };
  }

  private beginTerm(state: ShardRecord['state'], previous = '') {
    const [term, began, count] = [
      this.runtime.randomId().slice(0, 8),
      this.runtime.now(),
      this.evictions,
    ];
    this.record = { server: this.id, term, began, state, count, previous, inherited: count };
  }
}
