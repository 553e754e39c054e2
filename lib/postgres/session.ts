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
  /** The transaction has made its first write. */
  began(writes: Writes): void;
  /** `unknown`: the connection failed, perhaps after the commit. */
  ended(writes: Writes, outcome: 'committed' | 'rolled back' | 'unknown'): Promise<void>;
  /** Something was committed that no trigger has told this connection of. */
  catchUp(): Promise<void>;
}

const CHANGES_SCHEMA = /^(ALTER|CREATE|DROP|GRANT|REVOKE)\b/;

/** One connection of the application, followed through the server's messages. */
export class Session {
  /** As of the last query that has ended. */
  isInTransaction = false;
  /** How many statements other than reads are waiting or running. */
  otherStatements = 0;
  /** The database that it was last found to be connected to. */
  server: string | undefined;
  /** Set while evictions are under way that the running query's caller must wait for. */
  evicting: Promise<unknown> | undefined;
  private writes: Writes | undefined;
  private hasChangedSchema = false;
  private lastCommand = '';

  constructor(
    connection: EventEmitter,
    private readonly listener: WriteListener,
  ) {
    // These run before the driver's own listeners, which answer the caller.
    connection.prependListener('notice', ({ code, message }: { code: string; message: string }) => {
      if (code === NOTICE_CODE) this.noticed(message);
    });
    connection.prependListener('commandComplete', ({ text }: { text: string }) =>
      this.completed(text),
    );
    connection.prependListener('errorMessage', () => this.failed());
    connection.prependListener('readyForQuery', ({ status }: { status: string }) => {
      this.isInTransaction = status !== 'I';
      if (status === 'I') this.end(this.lastCommand === 'ROLLBACK' ? 'rolled back' : 'committed');
    });
    connection.prependListener('end', () => this.end('unknown'));
    connection.prependListener('error', () => this.end('unknown'));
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
    const ended = writes && this.listener.ended(writes, outcome);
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
