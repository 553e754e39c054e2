import {
  type CallHandler,
  type ExecutionContext,
  Injectable,
  type NestInterceptor,
} from '@nestjs/common';
import type { Observable } from 'rxjs';
import { Core } from '../core/core.js';
import { CacheConfigError } from '../errors.js';
import { prototypeOf } from '../runtime/objects.js';
import { Telemetry } from '../telemetry/telemetry.js';
import { idsOf } from './batches.js';
import type { Declaration } from './decorators/decorators.js';
import { Evictions } from './decorators/evictions.js';
import { Methods } from './decorators/methods.js';
import { logMistake } from './error.filter.js';
import { Routes } from './routes/routes.js';

/**
 * Enforces `@HotCache`, `@HotCacheMany` and `@HotCacheEvict`, which reach it by themselves.
 *
 * Under `@UseInterceptors` it also guards GET and HEAD routes, by URL and request headers and with
 * the module's `defaults`. It steps aside for a route with its own `@HotCache`, and for whatever
 * may belong to one client: a request that has `Authorization`, a cookie or a `user`; a handler
 * that takes more than the URL and named headers, sets a header or a status as it runs, or returns
 * a stream; a controller that injects a request-scoped provider; and a `Cache-Control` that
 * forbids reuse.
 */
@Injectable()
export class HotCacheInterceptor implements NestInterceptor {
  /** @internal */
  constructor(
    private readonly core: Core,
    private readonly methods: Methods,
    private readonly evictions: Evictions,
    private readonly routes: Routes,
    private readonly telemetry: Telemetry,
  ) {}

  intercept(context: ExecutionContext, next: CallHandler): Observable<unknown> {
    // In a test without the module, automatic mocks stand in for all that this class injects.
    return this.routes instanceof Routes ? this.routes.handle(context, next) : next.handle();
  }

  /** @internal One call of a decorated method. It is not `async`, to spare a hit a promise. */
  invoke(declaration: Declaration, self: object, args: unknown[]): Promise<unknown> {
    if (declaration.decorator === 'HotCacheEvict')
      return this.evictions.around(declaration, self, args);
    try {
      const target = this.methods.targetOfCall(declaration, prototypeOf(self)!);
      if (target.batch) idsOf(args[0], `@HotCacheMany on ${target.meter.method}`);
      return this.core.reads.call(target, self, args);
    } catch (error) {
      // An application's own filter, or a gateway, would hide it from ours.
      if (error instanceof CacheConfigError) logMistake(this.telemetry, error);
      return Promise.reject(error);
    }
  }
}
