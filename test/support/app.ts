import type { INestApplicationContext, LoggerService, ModuleMetadata } from '@nestjs/common';
import { Test } from '@nestjs/testing';
import { randomUUID } from 'node:crypto';
import {
  CacheConfigError,
  CacheGuardModule,
  CacheGuardService,
  RedisLockService,
} from 'nestjs-cache-guard';
import type { CacheEvent, CacheGuardOptions } from 'nestjs-cache-guard';
import { onCleanUp } from './cleanup.js';

/**
 * A busy test machine is never taken for an outage, and no entry ends in the middle of a test for
 * having been loaded soon after an eviction. The tests of those two set their own.
 */
export const PATIENT = { redisTimeout: '10s', settleTime: 0 };

/** So long that within a test no lease ends, and no renewal finds that a lock is gone. */
export const ENDLESS_LEASE = { lock: { lease: '10m' } };

export const STRATEGIES = ['mutex', 'logical-expire'] as const;

export const uniqueNamespace = () => `test-${randomUUID().slice(0, 8)}`;

/** Nest has one logger for the process, so these are the lines of the app that was made last. */
export function recordingLogger() {
  const logs: { level: string; message: string }[] = [];
  const at =
    (level: string) =>
    (message: unknown, ...rest: unknown[]) => {
      if (rest.at(-1) === 'CacheGuard') logs.push({ level, message: String(message) });
    };
  const logger: LoggerService = { log: at('log'), warn: at('warn'), error: at('error') };
  return { logs, logger };
}

/** A testing module, not yet started. It has a namespace of its own unless one is given. */
export async function compile(options: CacheGuardOptions, metadata: ModuleMetadata = {}) {
  const { logs, logger } = recordingLogger();
  const cacheGuard = CacheGuardModule.forRoot({
    ...PATIENT,
    namespace: uniqueNamespace(),
    ...options,
  });
  const imports = [cacheGuard, ...(metadata.imports ?? [])];
  const module = await Test.createTestingModule({ ...metadata, imports })
    .setLogger(logger)
    .compile();
  return { module, logs };
}

/** The library's services in an app, and its events from now on. The app is closed for the test. */
export function watch(app: INestApplicationContext) {
  let closing: Promise<void> | undefined;
  const close = () => (closing ??= app.close());
  // An app whose start failed throws the same error again here.
  onCleanUp(
    () =>
      closing ??
      close().catch((error) => error instanceof CacheConfigError || Promise.reject(error)),
  );
  const cache = app.get(CacheGuardService);
  const events: CacheEvent[] = [];
  cache.events$.subscribe((event) => events.push(event));
  const eventsOf = <Type extends CacheEvent['type']>(type: Type) =>
    events.filter((event): event is Extract<CacheEvent, { type: Type }> => event.type === type);
  return { cache, locks: app.get(RedisLockService), events, eventsOf, close };
}

export async function startApp(options: CacheGuardOptions, metadata: ModuleMetadata = {}) {
  const { module, logs } = await compile(options, metadata);
  const watched = watch(module);
  await module.init();
  return { module, logs, ...watched };
}

export type App = Awaited<ReturnType<typeof startApp>>;
