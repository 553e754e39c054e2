import { LRUCache } from 'lru-cache';
import { isObject } from '../runtime/objects.js';
import { Condition, type Runtime } from '../runtime/runtime.js';
import type { Database } from './database.js';
import {
  type Descriptions,
  type Path,
  relationQuestion,
  ROLES,
  ROLES_QUESTION,
  routinesQuestion,
  type Shape,
  SHAPES_QUESTION,
} from './descriptions.js';
import type { Use } from './fingerprint.js';
import { HiddenRows } from './hidden-rows.js';
import type { Outbox } from './outbox.js';
import { Reading } from './reading.js';

/** The estimates of the tables' sizes grow old. */
const KEEP_FOR = 600_000;
const MAX_ANSWERS = 50_000;
const RETRY_AFTER = 500;
/** A load waits a second for an answer. That is counted in checks, which a busy process delays. */
const PATIENCE = { checks: 10, every: 100 };
const LOCK_NOT_AVAILABLE = '55P03';

/** A question's SQL is long, so it is made only when it is asked. */
type Questions = Map<string, () => string>;

export interface CatalogParts {
  readonly database: Database;
  readonly outbox: Outbox;
  readonly runtime: Runtime;
  readonly store: { now(): number };
}

/**
 * What this process has learnt of the names that its queries use, under one stamp of `CATALOG`.
 * The fleet watches all that an answer rests on, before a query relies on it. A change evicts
 * `CATALOG` first and the entries next. So a load that finds the stamp standing either has right
 * answers, or its entry is yet to be evicted.
 */
export class Catalog {
  /** When it last got an answer, on the fleet's clock. */
  answeredAt = 0;
  private readonly answers = new Map<string, unknown>();
  private readonly asking = new Map<string, Promise<void>>();
  private readonly readings = new LRUCache<string, Reading>({
    maxSize: 10_000_000,
    sizeCalculation: (_, key) => key.length + 2_000,
  });
  private shapes: HiddenRows | undefined;
  private failure: { readonly error: unknown; triedAt: number } | undefined;
  private readonly createdAt: number;

  constructor(
    readonly stamp: string | undefined,
    private readonly parts: CatalogParts,
  ) {
    this.createdAt = parts.runtime.now();
  }

  get isOld(): boolean {
    return this.parts.runtime.now() - this.createdAt > KEEP_FOR || this.answers.size > MAX_ANSWERS;
  }

  /** What a query reads. A view or a function leads to more names, so this may take a few rounds. */
  async reading(text: string, path: Path): Promise<Reading> {
    const key = `${JSON.stringify([path.role, path.text, path.temporary])}${text}`;
    let reading = this.readings.get(key);
    while (!reading) {
      const relations: Questions = new Map();
      const routines: Questions = new Map();
      const draft = new Reading(text, path, {
        relation: this.finder('relation', relations, relationQuestion),
        routines: this.finder('routines', routines, routinesQuestion),
      } as Descriptions);
      // Until a table is known, its columns look like functions.
      const missing = relations.size > 0 ? relations : routines;
      if (missing.size > 0) await this.ask(missing);
      else this.readings.set(key, (reading = draft));
    }
    if (reading.needs.sources.has(ROLES)) await this.answer(ROLES_QUESTION);
    return reading;
  }

  async hiddenRows(): Promise<HiddenRows> {
    const tables = await this.answer<Shape[]>(SHAPES_QUESTION);
    return (this.shapes ??= new HiddenRows(tables));
  }

  /** The `answer` of the JSON object that a query gives. */
  async answer<T>(sql: string): Promise<T> {
    if (!this.answers.has(sql)) await this.ask(new Map([[sql, () => sql]]));
    return this.answers.get(sql) as T;
  }

  private finder(
    kind: string,
    missing: Questions,
    question: (name: string, path: Path) => string,
  ): (name: string, path: Path) => unknown {
    return (name, path) => {
      const key = JSON.stringify([kind, name, path.role, path.schemas]);
      if (!this.answers.has(key)) missing.set(key, () => question(name, path));
      return this.answers.get(key);
    };
  }

  private async ask(questions: Questions): Promise<void> {
    const open = [...questions].filter(([key]) => !this.answers.has(key));
    if (open.length === 0) return;
    const { failure, asking } = this;
    const now = this.parts.runtime.now();
    const unasked = open.filter(([key]) => !asking.has(key));
    if (unasked.length > 0 && (!failure || now - failure.triedAt > RETRY_AFTER)) {
      if (failure) failure.triedAt = now;
      const reply = this.send(unasked).finally(() =>
        unasked.forEach(([key]) => asking.delete(key)),
      );
      reply.catch(() => {});
      for (const [key] of unasked) asking.set(key, reply);
    }
    // A load holds one of the application's connections, so it does not wait for a second try.
    if (failure) throw failure.error;
    await this.waitBriefly(Promise.all(open.map(([key]) => asking.get(key)!)));
  }

  /** Behind PgBouncer, the question may need one of the connections that the waiting loads hold. */
  private async waitBriefly(answers: Promise<unknown>): Promise<unknown> {
    const { runtime } = this.parts;
    const change = new Condition(runtime);
    let hasEnded = false;
    const end = (): void => {
      hasEnded = true;
      change.check();
    };
    answers.then(end, end);
    for (let check = 0; check < PATIENCE.checks; check++) {
      await change.until(() => hasEnded, PATIENCE.every);
      if (hasEnded) return answers;
    }
    this.failure = { error: new Error('No answer in a second'), triedAt: runtime.now() };
    throw this.failure.error;
  }

  private async send(questions: readonly [string, () => string][]): Promise<void> {
    const { database, outbox, runtime, store } = this.parts;
    try {
      const replies = await database.json<{ answer: unknown; uses?: Use[] }[]>(
        `SELECT to_json(ARRAY[${questions.map(([, sql]) => `(${sql()})`).join()}])`,
      );
      const uses = replies.flatMap((reply) => reply.uses ?? []);
      if (uses.length > 0) await outbox.use(uses);
      questions.forEach(([key], at) => this.answers.set(key, replies[at]!.answer));
      this.answeredAt = store.now();
      this.failure = undefined;
    } catch (error) {
      // A migration has locked one view or table. The others can still be described.
      const isLocked = isObject(error) && error.code === LOCK_NOT_AVAILABLE;
      if (!isLocked) this.failure = { error, triedAt: runtime.now() };
      throw error;
    }
  }
}
