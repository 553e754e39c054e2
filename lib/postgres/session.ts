import type { EventEmitter } from 'node:events';
import { namesOf } from './names.js';
import { NOTICE_CODE } from './schema.js';

/** What the triggers have told a connection of its own writes. */
export class Writes {
  /** The transactions, as the outbox knows them. */
  readonly marks = new Set<string>();
  private readonly tables = new Map<string, Set<string> | null>();
  private named: Set<string> | undefined;

  add(mark: string, source: string, change: string | null): void {
    this.marks.add(mark);
    const known = this.tables.get(source);
    this.tables.set(
      source,
      change === null || known === null ? null : (known ?? new Set()).add(change),
    );
    this.named = undefined;
  }

  get names(): ReadonlySet<string> {
    return (this.named ??= namesOf(this.tables));
  }
}

/** Hears of a connection's writes. Its promises never reject. */
export interface WriteListener {
  readonly isClosed: boolean;
  /** The transaction has made its first write. */
  began(writes: Writes): void;
  /** `unknown`: the commit may be yet to come, or have more writes, so the leader must evict too. */
  ended(writes: Writes, outcome: 'committed' | 'rolled back' | 'unknown'): Promise<void>;
  /** Something was committed that no trigger has told this connection of. */
  catchUp(): Promise<void>;
}

/** The fields that are read of the server's messages. Each kind has some of them. */
type Message = Record<'code' | 'message' | 'text' | 'status', string>;

const CHANGES_SCHEMA = /^(ALTER|CREATE|DROP|GRANT|REVOKE)\b/;

/** One connection of the application, followed through the server's messages. */
export class Session {
  /** As of the last query that has ended. */
  isInTransaction: boolean;
  /** How many statements other than reads are waiting or running. */
  otherStatements = 0;
  /** The database that it was last found to be connected to. */
  server: string | undefined;
  /** Set while evictions are under way that the running query's caller must wait for. */
  evicting: Promise<unknown> | undefined;
  private writes: Writes | undefined;
  private hasChangedSchema = false;
  private lastCommand = '';
  /** Whether the present transaction may have begun before anything listened. */
  private hasJoinedLate: boolean;

  constructor(
    connection: EventEmitter,
    status: string | null | undefined,
    private readonly listener: WriteListener,
  ) {
    this.isInTransaction = status === 'T' || status === 'E';
    // Older releases of pg do not tell the status.
    this.hasJoinedLate = status !== 'I';
    const handlers = Object.entries<(message: Message) => void>({
      notice: ({ code, message }) => code === NOTICE_CODE && this.noticed(message),
      commandComplete: ({ text }) => this.completed(text),
      errorMessage: () => this.failed(),
      readyForQuery: (message) => {
        this.isInTransaction = message.status !== 'I';
        if (!this.isInTransaction)
          this.end(this.lastCommand === 'ROLLBACK' ? 'rolled back' : 'committed');
        // A pool may outlive the application.
        if (listener.isClosed) for (const handler of handlers) connection.off(...handler);
      },
      end: () => this.end('unknown'),
      error: () => this.end('unknown'),
    });
    // These run before the driver's own listeners, which answer the caller.
    for (const handler of handlers) connection.prependListener(...handler);
  }

  private noticed(message: string): void {
    let note: Parameters<Writes['add']>;
    try {
      note = JSON.parse(message) as typeof note;
      namesOf([[note[1], note[2] === null ? null : [note[2]]]]);
    } catch {
      // Some other function uses the same code.
      return;
    }
    if (!this.writes) this.listener.began((this.writes = new Writes()));
    this.writes.add(...note);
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
    const { writes } = this;
    if (!writes || this.isInTransaction) return;
    this.waitFor(this.listener.ended(writes, 'unknown'));
    // The text may also have begun a transaction, which a savepoint can still rescue.
    this.listener.began(writes);
  }

  private end(outcome: Parameters<WriteListener['ended']>[1]): void {
    const { writes, hasChangedSchema } = this;
    this.writes = undefined;
    this.hasChangedSchema = false;
    const isPartial = this.hasJoinedLate && outcome === 'committed';
    this.hasJoinedLate = false;
    const ended = writes && this.listener.ended(writes, isPartial ? 'unknown' : outcome);
    if (outcome === 'rolled back') return;
    if (ended) this.waitFor(ended);
    if (hasChangedSchema) this.waitFor(this.listener.catchUp());
  }

  private waitFor(work: Promise<void>): void {
    const all = this.evicting ? Promise.all([this.evicting, work]) : work;
    this.evicting = all;
    void all.then(() => {
      if (this.evicting === all) this.evicting = undefined;
    });
  }
}
