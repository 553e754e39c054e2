import type { Client } from './driver.js';
import { SessionSettings } from './session-settings.js';
import { noteIn, Writes } from './writes.js';

/** Hears of what a connection commits. Its promises never reject. */
export interface SessionListener {
  /** Whether any application still listens. A pool may outlive them all. */
  readonly isOpen: boolean;
  /** Up to two of the time zones that statements outside loads have left a connection in. */
  readonly zones: Set<string | undefined>;
  /** `isWhole`: they have committed, and there were no others. If not, the leader must evict too. */
  committed(writes: Writes, isWhole: boolean): Promise<unknown>;
  /** Something was committed that no trigger has told this connection of. */
  catchUp(): Promise<unknown>;
  countTransactions(change: 1 | -1): void;
}

/** A transaction of the application. */
export class Transaction {
  isOpen = true;
  /** The load that began it, as long as nobody else has sent a statement in it. */
  owner: object | undefined;
  /** When the first cached call was made inside it. */
  firstCallAt: number | undefined;
  /** Runs when it ends, before its owner hears of that. */
  readonly atEnd: (() => Promise<void>)[] = [];
}

/** The fields that are read of the server's messages. Each kind has some of them. */
type Message = Record<'code' | 'message' | 'detail' | 'text' | 'status', string>;

const CHANGES_SCHEMA = /^(ALTER|CREATE|DO|DROP|GRANT|REVOKE|TRUNCATE)\b/;

/** Where a connection was found to lead. */
interface Place {
  readonly server: string;
  /** The server of `postgres.url` at that time. */
  readonly home: string;
  /** That server and its replicas are followed. */
  readonly kind: 'followed' | 'another server' | 'another database';
  /** A replica has replayed at least this much. */
  readonly replayed: bigint | undefined;
}

/** One connection of the application, followed through the server's messages. */
export class Session {
  /** As of the last query that has ended. */
  transaction: Transaction | undefined;
  readonly settings = new SessionSettings();
  place: Place | undefined;
  /** Set while evictions are under way that the running query's caller must wait for. */
  evicting: Promise<unknown> | undefined;
  isListening = true;
  private writes: Writes | undefined;
  private hasChangedSchema = false;
  private lastCommand = '';
  /** Whether the present transaction may have begun before anything listened. */
  private hasJoinedLate: boolean;
  /** Settles when the last statement that was held back has been sent. */
  private held: Promise<void> | undefined;
  private running = 0;
  private whenIdle: (() => void) | undefined;

  constructor(
    readonly client: Client,
    readonly listener: SessionListener,
  ) {
    const [connection, status] = [client.connection!, client.getTransactionStatus?.()];
    if (status === 'T' || status === 'E') this.begin();
    // Older releases of pg do not tell the status.
    this.hasJoinedLate = status !== 'I';
    const handlers = Object.entries<(message: Message) => void>({
      notice: (message) => this.noticed(message),
      commandComplete: ({ text }) => this.completed(text),
      errorMessage: () => this.failed(),
      readyForQuery: (message) => {
        if (message.status !== 'I') return this.begin();
        this.end(this.lastCommand === 'ROLLBACK' ? 'rolled back' : 'committed');
        this.isListening = listener.isOpen;
        if (!this.isListening) for (const handler of handlers) connection.off(...handler);
      },
      end: () => this.end('unknown'),
      error: () => this.end('unknown'),
    });
    // These run before the driver's own listeners, which answer the caller.
    for (const handler of handlers) connection.prependListener(...handler);
  }

  /** Sends statements in the order of the calls. `prepare` runs first, once the others have ended. */
  inOrder(send: () => void, prepare?: () => Promise<void>): void {
    if (!prepare && !this.held) return send();
    const held = (this.held = (this.held ?? Promise.resolve()).then(async () => {
      if (prepare && this.running > 0) await new Promise<void>((go) => (this.whenIdle = go));
      await prepare?.();
      if (this.held === held) this.held = undefined;
      send();
    }));
  }

  countRunning(change: 1 | -1): void {
    this.running += change;
    if (this.running === 0) this.whenIdle?.();
  }

  private begin(): void {
    if (this.transaction) return;
    this.transaction = new Transaction();
    this.listener.countTransactions(1);
  }

  private noticed(notice: Message): void {
    const note = noteIn(notice);
    if (note) (this.writes ??= new Writes()).add(note);
  }

  private completed(command: string): void {
    this.lastCommand = command;
    this.hasChangedSchema ||= CHANGES_SCHEMA.test(command);
    // After COMMIT AND CHAIN, or `COMMIT; BEGIN` in one text, the connection is never idle.
    if (command === 'COMMIT') this.end('committed');
    // Any connection may commit it later, and that one then finds its writes in the outbox.
    else if (command === 'PREPARE TRANSACTION') this.end('rolled back');
    else if (command === 'COMMIT PREPARED') this.waitFor(this.listener.catchUp());
  }

  /** The caller hears of an error at once, and a procedure may have committed before it failed. */
  private failed(): void {
    this.lastCommand = '';
    if (this.writes && !this.transaction) this.waitFor(this.listener.committed(this.writes, false));
  }

  private end(outcome: 'committed' | 'rolled back' | 'unknown'): void {
    const { writes, hasChangedSchema, transaction, listener } = this;
    const isWhole = outcome === 'committed' && !this.hasJoinedLate;
    this.writes = this.transaction = undefined;
    this.hasChangedSchema = this.hasJoinedLate = false;
    if (transaction) {
      transaction.isOpen = false;
      listener.countTransactions(-1);
      const works = transaction.atEnd.splice(0);
      if (works.length > 0) this.waitFor(Promise.all(works.map((work) => work())));
    }
    if (outcome === 'rolled back') return;
    if (writes) this.waitFor(listener.committed(writes, isWhole));
    if (hasChangedSchema) this.waitFor(listener.catchUp());
  }

  private waitFor(work: Promise<unknown>): void {
    const all = this.evicting ? Promise.all([this.evicting, work]) : work;
    this.evicting = all;
    void all.then(() => {
      if (this.evicting === all) this.evicting = undefined;
    });
  }
}
