import { type ChildProcess, fork } from 'node:child_process';
import { extname } from 'node:path';
import { TABLE } from '../database/set-up.js';
import type { Statement } from './other-program.js';
import type { PriceChange } from './visits.js';

const PROGRAM = new URL(`other-program${extname(import.meta.url)}`, import.meta.url);

/**
 * Changes one price behind the app's back. That takes another process: in this one, the cache
 * would see the write pass through `pg`.
 */
export class Outsider {
  private constructor(
    private readonly child: ChildProcess,
    private readonly url: string,
  ) {}

  /** The process ends after its one change, or when `signal` aborts. */
  static async start(databaseUrl: string, signal?: AbortSignal): Promise<Outsider> {
    const child = fork(PROGRAM, { signal });
    await reply(child);
    return new Outsider(child, databaseUrl);
  }

  /** Adds a cent, and resolves when that is committed. */
  async raisePrice(id: number): Promise<PriceChange> {
    const sql = `UPDATE ${TABLE} SET price_cents = price_cents + 1 WHERE id = ${id}
      RETURNING price_cents AS "priceCents"`;
    this.child.send({ url: this.url, sql } satisfies Statement);
    const { priceCents } = (await reply(this.child)) as { priceCents: number };
    this.child.disconnect();
    return { at: performance.now(), priceCents };
  }
}

function reply(child: ChildProcess): Promise<unknown> {
  return new Promise((resolve, reject) => {
    const ended = (): void => reject(new Error('The program that changes a price ended early.'));
    child.once('message', resolve).on('error', reject).once('exit', ended);
  });
}
