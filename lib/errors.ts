import { HttpException, HttpStatus } from '@nestjs/common';

/**
 * Base of every error that this library raises. It is an `HttpException`, so exception filters
 * give it the right status. A client sees the `code`, over HTTP, GraphQL or a microservice
 * transport; the message is for your own code and logs.
 */
export abstract class CacheGuardError extends HttpException {
  /** Stable across releases, unlike the message. */
  readonly code: string;

  protected constructor(code: string, status: HttpStatus, message: string, cause?: Error) {
    const summary =
      status === HttpStatus.SERVICE_UNAVAILABLE ? 'Service Unavailable' : 'Internal Server Error';
    super({ statusCode: status, message: summary, code }, status, { cause });
    this.code = code;
    this.message = message;
  }
}

/** An option, a key or a value cannot be used. The message names the fix. */
export class CacheConfigError extends CacheGuardError {
  constructor(message: string) {
    super('CACHE_CONFIG', HttpStatus.INTERNAL_SERVER_ERROR, message);
  }
}

/** A call gave up waiting for another call's load or for a load slot. HTTP 503. */
export class CacheWaitTimeoutError extends CacheGuardError {
  constructor(
    readonly key: string,
    message: string,
  ) {
    super('CACHE_WAIT_TIMEOUT', HttpStatus.SERVICE_UNAVAILABLE, message);
  }
}

/** A load ran past `loadTimeout`. HTTP 503. */
export class CacheLoadTimeoutError extends CacheGuardError {
  constructor(
    readonly key: string,
    loadTimeout: number,
  ) {
    const message = `The load ran past loadTimeout (${loadTimeout} ms).`;
    super('CACHE_LOAD_TIMEOUT', HttpStatus.SERVICE_UNAVAILABLE, message);
  }
}

/**
 * A load was not started, to protect the database: the `breaker` of its method and scope is open,
 * or the id is not among its `knownIds` and `unknownPerSecond` is used up. HTTP 503.
 */
export class CacheLoadRefusedError extends CacheGuardError {
  constructor(
    readonly key: string,
    readonly reason: 'breaker' | 'unknown-id',
  ) {
    const message =
      reason === 'breaker'
        ? 'The load was refused: the breaker is open, as the last loads failed.'
        : 'The load was refused: the id is not in knownIds, and unknownPerSecond is used up.';
    super('CACHE_LOAD_REFUSED', HttpStatus.SERVICE_UNAVAILABLE, message);
  }
}

/** A write or a lock did not reach Redis; `cause` says why. Reads never throw it. HTTP 503. */
export class CacheUnavailableError extends CacheGuardError {
  // Only the text of a client's error is kept: ioredis attaches the command, password and all.
  constructor(reason: string) {
    const status = HttpStatus.SERVICE_UNAVAILABLE;
    super('CACHE_UNAVAILABLE', status, 'Redis is unavailable.', new Error(reason));
  }
}

/** A lock stayed busy for all of `waitTimeout`. HTTP 503. */
export class LockTimeoutError extends CacheGuardError {
  constructor(
    readonly lockName: string,
    waitTimeout: number,
  ) {
    const message = `The lock was still busy after waitTimeout (${waitTimeout} ms).`;
    super('LOCK_TIMEOUT', HttpStatus.SERVICE_UNAVAILABLE, message);
  }
}

/** The reason of `lock.signal`: the lease ended, so someone else may hold the lock. HTTP 503. */
export class LockLostError extends CacheGuardError {
  constructor(readonly lockName: string) {
    super('LOCK_LOST', HttpStatus.SERVICE_UNAVAILABLE, 'The lock was lost before its release.');
  }
}
