import { type ArgumentsHost, Catch, type ExceptionFilter, Injectable } from '@nestjs/common';
import { ApplicationConfig, BaseExceptionFilter, HttpAdapterHost } from '@nestjs/core';
import { type Observable, throwError } from 'rxjs';
import { CacheConfigError, CacheGuardError } from '../errors.js';
import { isObject } from '../runtime/objects.js';
import { describe } from '../telemetry/quiet-logger.js';
import { Telemetry } from '../telemetry/telemetry.js';

/**
 * Gives GraphQL and microservice clients what an HTTP client gets of this library's errors: the
 * `code`, and not the message. Left to Nest, GraphQL sends the message and a microservice no code.
 */
@Catch(CacheGuardError)
@Injectable()
export class ErrorFilter implements ExceptionFilter<CacheGuardError> {
  constructor(
    config: ApplicationConfig,
    private readonly http: HttpAdapterHost,
    private readonly telemetry: Telemetry,
  ) {
    // Nest tries the newest filter first. This comes before any `APP_FILTER` is added, so each of
    // the application's own filters wins over it.
    config.addGlobalFilter(this);
  }

  /** To return nothing leaves the error to Nest, except over HTTP. */
  catch(error: CacheGuardError, host: ArgumentsHost): Observable<never> | undefined {
    const type = host.getType<string>();
    if (error instanceof CacheConfigError) logMistake(this.telemetry, error);
    else if (type === 'graphql') this.log(error, 'A resolver');
    else if (type === 'rpc') this.log(error, 'A message handler');

    if (type === 'http') new BaseExceptionFilter(this.http.httpAdapter).catch(error, host);
    if (type === 'graphql') throw forGraphql(error);
    if (type !== 'rpc' || isRabbitMq(host)) return undefined;
    // Nest's own reply to an unknown error, and the code.
    const reply = { status: 'error', message: 'Internal server error', code: error.code };
    return throwError(() => reply);
  }

  private log(error: CacheGuardError, who: string): void {
    const topic = `${who} failed with ${error.code}`;
    this.telemetry.warn(topic, () => `${topic}: ${describe(error)}`);
  }
}

/** Nest logs no `HttpException`, and a client is not shown the message, which names the fix. */
export function logMistake(telemetry: Telemetry, { code, message }: CacheConfigError): void {
  // The end of a message may hold a value that changes with each call.
  telemetry.warn(`${code} ${message.split(', but got')[0]}`, () => `${code}: ${message}`);
}

/**
 * Not an `HttpException`, as Nest's Apollo driver would replace its code. It keeps the two
 * extensions which that driver gives one, as clients may read them.
 */
function forGraphql(error: CacheGuardError): Error {
  const body = error.getResponse() as { message: string };
  const extensions = { code: error.code, status: error.getStatus(), originalError: body };
  return Object.assign(new Error(body.message, { cause: error }), { extensions });
}

/** Its `nackOnInternalError` knows Nest's reply by identity: another would leave the message unacked. */
function isRabbitMq(host: ArgumentsHost): boolean {
  const context: unknown = host.switchToRpc().getContext();
  return isObject(context) && typeof context.getChannelRef === 'function';
}
