import { AsyncResource, createHook, executionAsyncResource } from 'node:async_hooks';
import { setImmediate } from 'node:timers';
import { promiseHooks } from 'node:v8';
import { contextNote } from '../runtime/call-context.js';

// A turn is one callback of the event loop, with all the promise callbacks that it leads to. Code
// that goes on in a turn was waiting for whatever began that turn. The driver's results are each
// handed over in a turn of their own, so one set of hooks can tell:
//
// - whose transaction some code is in: a statement of that transaction has woken it;
// - which loads a query or a cached call has answered, as one of a DataLoader answers many;
// - which loads have read something else: another socket, a thread or an add-on has woken them;
// - which values a load has awaited.

export interface Transaction {
  readonly isOpen: boolean;
}

/** Begins every turn that neither the library, a timer nor a computation began. */
export const ELSEWHERE = 'elsewhere';

/** What may have given a load a value: a query, a cached call, or other code of a load. */
export interface Cause {
  /** The load that it belongs to. */
  readonly load: Waiter | undefined;
  readonly text?: string;
}

export type Causes = readonly (Cause | typeof ELSEWHERE | undefined)[];

/** A followed load. */
export interface Waiter {
  /** It was waiting for this value. `isOwn`: in a promise that it made itself. */
  awaited(value: unknown, causes: Causes, isOwn: boolean): void;
}

interface Turn {
  readonly number: number;
  readonly cause?: Causes[number];
  readonly transaction?: Transaction;
}

interface Context<Load, Open> {
  readonly load: Load | undefined;
  readonly transactions: readonly Open[];
}

/** What is known of a promise that a load has made. */
interface Wait<Load> {
  readonly load: Load;
  /** The number of the turn in which it was made. */
  readonly since: number;
  /** What it waits for, if `await` or `then` made it. */
  parent: Promise<unknown> | undefined;
  /** The load whose code settled it, and the turn. It may be awaited much later. */
  settled?: { readonly by: Load | undefined; readonly turn: Turn };
}

/** Timers, crypto, zlib and files, by the names of Node's classes. */
const COMPUTATION = /^(Timeout|Immediate|Zlib|Brotli\w+|Zstd\w+|\w+Job|FSReq\w+|FileHandle\w*)$/;

const WAIT = Symbol('wait');
const BEGUN_IN = Symbol('begun in');

type Watched<Load> = Promise<unknown> & { [WAIT]?: Wait<Load> };

/** Knows who woke whom. Its hooks slow every promise, so they are on only while they are needed. */
export class Turns<Load extends Waiter, Open extends Transaction> {
  /** The loads that run, each with the last turn in which it went on. */
  private readonly loads = new Map<Load, Turn | undefined>();
  /** When each load began and ended, among the numbers of the turns. */
  private readonly spans = new WeakMap<Load, { readonly began: number; ended: number }>();
  private openTransactions = 0;
  private handOvers = 0;
  private count = 0;
  private turn: Turn = { number: 0 };
  private stopPromiseHooks: (() => void) | undefined;
  private isLooking = false;

  /** Whether it matters in which turn a result comes. */
  get isWatching(): boolean {
    return this.loads.size + this.handOvers > 0;
  }

  /** The followed load that the running code is inside. */
  get load(): Load | undefined {
    const load = this.startedBy;
    return load && this.loads.has(load) ? load : undefined;
  }

  /** The load that started the running code, even if it has ended. Nothing while no load runs. */
  get startedBy(): Load | undefined {
    return this.loads.size > 0 ? this.context?.load : undefined;
  }

  /** The open transactions that the running code is inside, if there are any. */
  get transactions(): Open[] | undefined {
    if (this.openTransactions === 0) return undefined;
    this.joinTransaction();
    const open = this.context?.transactions.filter(({ isOpen }) => isOpen);
    return open?.length ? open : undefined;
  }

  /** Runs `work` inside a load, until `end`. With none, it is outside the load around it. */
  run<T>(load: Load | undefined, work: () => T): T {
    if (!load && this.loads.size === 0) return work();
    if (load) {
      this.loads.set(load, undefined);
      this.spans.set(load, { began: ++this.count, ended: Infinity });
      contextNote.countUsers(1);
      this.switchHooks();
    }
    return contextNote.run({ load, transactions: [] }, work);
  }

  end(load: Load): void {
    this.loads.delete(load);
    this.spans.get(load)!.ended = ++this.count;
    contextNote.countUsers(-1);
    this.switchHooks();
  }

  countTransactions(change: 1 | -1): void {
    this.openTransactions += change;
    contextNote.countUsers(change);
  }

  /** Calls `deliver` in a turn of its own. With no cause, it tells nothing about what it wakes. */
  handOver(deliver: () => void, cause?: Cause, transaction?: Open): void {
    this.handOvers++;
    setImmediate(() => {
      this.turn = { number: ++this.count, cause, transaction };
      this.switchHooks();
      deliver();
    });
    // Node runs all promise callbacks that the first immediate leads to before the second.
    setImmediate(() => {
      this.handOvers--;
      this.turn = { number: ++this.count };
      this.switchHooks();
    });
  }

  /** Runs `work` outside the present load, which gets the result in a turn of its own. */
  aside<T>(work: () => Promise<T>): Promise<T> {
    const { load } = this;
    if (!load) return work();
    return this.run(undefined, () =>
      work().finally(() => new Promise<void>((resolve) => this.handOver(resolve, { load }))),
    );
  }

  /** Says that the present turn tells nothing about what it wakes. */
  claim(): void {
    if (this.turn.cause === ELSEWHERE) this.turn = { number: ++this.count };
  }

  /** Makes a callback run in the present context, and in the transaction that calls it. */
  bind(callback: (...args: unknown[]) => unknown): (...args: unknown[]) => unknown {
    const resource = new AsyncResource('CacheGuardQuery');
    return (...args) =>
      resource.runInAsyncScope(() => {
        this.joinTransaction();
        return callback(...args);
      });
  }

  private get context(): Context<Load, Open> | undefined {
    return contextNote.get() as Context<Load, Open> | undefined;
  }

  private joinTransaction(): void {
    const transaction = this.turn.transaction as Open | undefined;
    if (!transaction?.isOpen) return;
    const { load, transactions = [] } = this.context ?? {};
    if (transactions.includes(transaction)) return;
    const stillOpen = transactions.filter(({ isOpen }) => isOpen);
    contextNote.enter({ load, transactions: [...stillOpen, transaction] });
  }

  private switchHooks(): void {
    const hasLoads = this.loads.size > 0;
    if (hasLoads) this.callbackHooks.enable();
    else this.callbackHooks.disable();
    if (hasLoads || this.turn.transaction) {
      this.stopPromiseHooks ??= promiseHooks.createHook(this.promiseHooks) as () => void;
    } else {
      this.stopPromiseHooks?.();
      this.stopPromiseHooks = undefined;
    }
  }

  private readonly callbackHooks = createHook({
    // Node 24 can leave promises out, which the hooks below see anyway.
    ...{ trackPromises: false },
    // A client or a loader may unzip a reply, or put it off, before it wakes its callers.
    init: (_id, type, _trigger, resource: { [BEGUN_IN]?: Turn }) => {
      if (type === 'PROMISE' || !this.turn.cause) return;
      resource[BEGUN_IN] = { number: this.turn.number, cause: this.turn.cause };
    },
    before: () => {
      const resource = executionAsyncResource() as { [BEGUN_IN]?: Turn };
      // These only carry a turn on. Under jest, Node's own promises are of another class.
      if (resource instanceof Promise || resource instanceof AsyncResource) return;
      const kind = resource.constructor?.name;
      const isTick = kind === 'Object' && 'callback' in resource && 'args' in resource;
      if (kind === 'Promise' || kind === 'SafePromise' || isTick) return;
      const number = ++this.count;
      if (COMPUTATION.test(kind)) this.turn = resource[BEGUN_IN] ?? { number };
      else this.turn = { number, cause: ELSEWHERE };
    },
  });

  private readonly promiseHooks = {
    init: (promise: Watched<Load>, parent?: Promise<unknown>) => {
      // Node 24 undoes what `before` has entered, and takes the context when a promise is made.
      if (this.turn.transaction) this.joinTransaction();
      const load = this.isLooking ? undefined : this.load;
      if (load) promise[WAIT] = { load, since: this.count, parent };
    },
    settled: ({ [WAIT]: wait }: Watched<Load>) => {
      if (wait) wait.settled = { by: this.startedBy, turn: this.turn };
    },
    before: ({ [WAIT]: wait }: Watched<Load>) => {
      if (this.turn.transaction) this.joinTransaction();
      if (wait?.parent && this.loads.has(wait.load)) this.wake(wait);
    },
  };

  /** A load goes on, as the promise that it waited for has settled. */
  private wake(wait: Wait<Load>): void {
    const { load, since } = wait;
    const parent = wait.parent as Watched<Load>;
    const ofParent = parent[WAIT];
    wait.parent = undefined;
    // `await` wraps a thenable in a child of the async function's own promise. That one may have no
    // handler, and looking at it would hide an unhandled rejection.
    if (ofParent && !ofParent.settled) return;

    const { turn } = this;
    const isOwn = ofParent?.load === load;
    const wokeItself = this.loads.get(load) === turn && ofParent?.settled!.by === load;
    const woken = since < turn.number && !wokeItself ? turn.cause : undefined;
    const causes = ofParent ? [woken, ...this.causesOf(ofParent, load)] : [woken];
    this.loads.set(load, turn);
    this.isLooking = true;
    void Promise.prototype.then.call(
      parent,
      (value) => load.awaited(value, causes, isOwn),
      () => load.awaited(undefined, causes, isOwn),
    );
    this.isLooking = false;
  }

  /**
   * Who answered the waiter, if other code made or settled the promise. For example, a batch runs
   * in its first caller. A load that ended before the waiter began does not count, because a
   * socket or a memo that it made may serve loads for ever.
   */
  private causesOf({ load: maker, since, settled }: Wait<Load>, waiter: Load): Causes {
    const { by, turn } = settled!;
    if (maker === waiter && by === waiter) return [];
    const { began } = this.spans.get(waiter)!;
    const loads = [maker, by].filter((load) => load && this.spans.get(load)!.ended > began);
    const isNew = Math.max(since, began) < turn.number;
    return [isNew ? turn.cause : undefined, ...loads.map((load) => ({ load }))];
  }
}
