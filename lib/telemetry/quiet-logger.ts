import { Logger } from '@nestjs/common';
import { LRUCache } from 'lru-cache';
import { inspect } from 'node:util';
import { isObject } from '../runtime/objects.js';

export const LOG_CONTEXT = 'CacheGuard';

/** Logs each topic at most once a minute: a fault under load repeats thousands of times a second. */
export class QuietLogger {
  private readonly logger = new Logger(LOG_CONTEXT);
  private readonly recent = new LRUCache<string, true>({ max: 500, ttl: 60_000 });
  private readonly said = new Set<string>();

  log(level: 'warn' | 'error', topic: string, message: () => string): void {
    if (this.recent.has(topic)) return;
    this.recent.set(topic, true);
    this.always(level, message);
  }

  /** For what describes how the program is written, which to repeat would add nothing. */
  warnOnce(topic: string, message: string): void {
    if (!this.said.has(topic)) this.always('warn', () => message);
    this.said.add(topic);
  }

  always(level: 'log' | 'warn' | 'error', message: () => string): void {
    try {
      this.logger[level](message());
    } catch {
      // A logger that fails has nowhere to report it, and must not fail a call.
    }
  }
}

export function describe(error: unknown): string {
  if (!isObject(error) || typeof error.message !== 'string') return inspect(error, { depth: 0 });
  const reason = isObject(error.cause) ? error.cause.message : undefined;
  return typeof reason === 'string' ? `${error.message} (${reason})` : error.message;
}
