import { Injectable } from '@nestjs/common';
import type { CallHandler, ExecutionContext, NestInterceptor } from '@nestjs/common';
import type { Observable } from 'rxjs';
import { Core } from '../core/core.js';
import { prototypeOf } from '../runtime/objects.js';
import { idsOf } from './batches.js';
import type { Declaration } from './decorators/declaration.js';
import { Evictions } from './decorators/evictions.js';
import { Methods } from './decorators/methods.js';
import { Routes } from './routes/routes.js';

/**
 * Enforces `@HotCache`, `@HotCacheMany` and `@HotCacheEvict`, which reach it by themselves.
 *
 * Under `@UseInterceptors` it also guards GET routes, by host and URL and with the module's
 * `defaults`. It steps aside for a route with its own `@HotCache`, for streams and `@Res()`, for
 * a request that has `Authorization`, a cookie or a `user`, and for a handler that takes a session,
 * an address or a body, or sets `Cache-Control: private` or `no-store`, a cookie, `Vary` or a status.
 */
@Injectable()
export class HotCacheInterceptor implements NestInterceptor {
  /** @internal */
  constructor(
    private readonly core: Core,
    private readonly methods: Methods,
    private readonly evictions: Evictions,
    private readonly routes: Routes,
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
      const target = this.methods.targetOf(declaration, prototypeOf(self)!);
      if (!target.batch) return this.core.guard.call(target, self, args);
      const ids = idsOf(args[0], `@HotCacheMany on ${target.meter.method}`);
      return this.core.guard.callMany(target, self, [ids, ...args.slice(1)]);
    } catch (error) {
      return Promise.reject(error);
    }
  }
}
