import { Injectable, Logger } from '@nestjs/common';
import { setImmediate as nextTurn } from 'node:timers/promises';
import { describe, LOG_CONTEXT } from '../../telemetry/quiet-logger.js';
import { evictAfter, hearingEvictAfter, type KeysAndTags } from '../../validity/evict-after.js';
import { type Declaration, INTERCEPTOR, type Invoker, labelOf } from '../decorators/declaration.js';
import { namedNow } from '../decorators/evictions.js';
import { runOriginal } from '../decorators/methods.js';

/**
 * What a decorated instance holds to reach its application's interceptor.
 *
 * The interceptor needs the module's options, and `forRootAsync` may get those from a decorated
 * provider. If that provider waited for the interceptor, neither would ever be made.
 */
@Injectable()
export class Link {
  readonly brand = INTERCEPTOR;
  invoker: Invoker = { invoke: (...call) => this.invokeEarly(...call) };
  private resolve!: (interceptor: Invoker) => void;
  private readonly interceptor = new Promise<Invoker>((resolve) => (this.resolve = resolve));

  connect(interceptor: Invoker): void {
    this.invoker = interceptor;
    this.resolve(interceptor);
  }

  /** Gives Nest one turn of the event loop to make the interceptor: enough, unless options wait. */
  connectsAtOnce(): Promise<boolean> {
    return Promise.race([this.interceptor.then(() => true), nextTurn(false)]);
  }

  /** There is no cache yet, so the method runs. What it evicts is evicted as soon as there is one. */
  private async invokeEarly(
    declaration: Declaration,
    self: object,
    args: unknown[],
  ): Promise<unknown> {
    if (declaration.decorator !== 'HotCacheEvict') return runOriginal(declaration, self, args);
    const options = namedNow(declaration, self, args);
    const added: KeysAndTags[] = [];
    const running = hearingEvictAfter(
      (names) => added.push(names),
      () => runOriginal(declaration, self, args),
    );
    const [ending] = await Promise.allSettled([running]);
    const method = (): unknown => (added.forEach(evictAfter), running);
    this.interceptor
      .then((interceptor) => interceptor.invoke({ ...declaration, options, method }, self, args))
      .catch((error) => {
        if (ending.status === 'rejected' && error === ending.reason) return;
        const label = labelOf(self, declaration.name);
        new Logger(LOG_CONTEXT).error(`${label} evicted nothing: ${describe(error)}`);
      });
    return running;
  }
}
