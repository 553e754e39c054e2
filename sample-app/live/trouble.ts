import { Outage } from '../database/connection.js';

const LOCK_NOT_AVAILABLE = '55P03';

/** Why a run was dropped. The page has words for each `kind`, and puts the message in them. */
export class Trouble extends Error {
  constructor(
    readonly kind: 'database' | 'redis' | 'locked' | 'missing' | 'late' | 'pause' | 'error',
    detail = '',
  ) {
    super(detail);
  }
}

export function troubleOf(error: unknown): Trouble {
  if (error instanceof Trouble) return error;
  if (error instanceof Outage) return new Trouble('database', error.message);
  const { code, message } = error as NodeJS.ErrnoException;
  return new Trouble(code === LOCK_NOT_AVAILABLE ? 'locked' : 'error', message);
}
