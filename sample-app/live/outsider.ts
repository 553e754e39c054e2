import { type ChildProcess, fork } from 'node:child_process';
import { connectionOptions } from '../database/connection.js';
import { TABLE } from '../products/product.js';
import type { AppSettings } from '../settings.js';
import { Trouble } from './trouble.js';
import type { PriceChange } from './visits.js';

const PROGRAM = new URL('other-program.js', import.meta.url);

interface Reply {
  row?: Omit<PriceChange, 'at'>;
  error?: { message: string; code?: string };
}

const RAISE = `UPDATE ${TABLE} SET price_cents = price_cents + 100, updated_at = clock_timestamp()
  WHERE id = $1 RETURNING price_cents - 100 AS "from", price_cents AS "to", updated_at AS "updatedAt"`;

/**
 * Changes one price behind the app's back. That takes another process: in this one, the cache
 * would see the write pass through `pg`.
 */
export class Outsider {
  private constructor(
    private readonly child: ChildProcess,
    private readonly settings: AppSettings,
  ) {}

  /** The process ends after its one change, or when `signal` aborts. */
  static async start(settings: AppSettings, signal?: AbortSignal): Promise<Outsider> {
    const child = fork(PROGRAM, { signal });
    await reply(child);
    return new Outsider(child, settings);
  }

  /** Adds a dollar, and resolves when that is committed. */
  async raisePrice(id: number): Promise<PriceChange> {
    const connection = connectionOptions(this.settings);
    this.child.send({ connection, sql: RAISE, values: [id] });
    const { row, error } = await reply(this.child);
    this.child.disconnect();
    if (error) throw Object.assign(new Error(), error);
    if (!row) throw new Trouble('missing', `There is no product ${id}.`);
    return { ...row, at: performance.now() };
  }
}

function reply(child: ChildProcess): Promise<Reply> {
  return new Promise((resolve, reject) => {
    const ended = (): void => reject(new Error('The program that changes a price ended early.'));
    child.once('message', resolve).on('error', reject).once('exit', ended);
  });
}
