import type { Provider } from '@nestjs/common';
import { Binder } from './binder.js';
import { INTERCEPTOR } from './declaration.js';
import { HotCacheInterceptor } from './hot-cache.interceptor.js';
import { Link } from './link.js';

/** The providers that lead from a decorated instance to the interceptor. */
export const WIRING: Provider[] = [
  Link,
  Binder,
  { provide: INTERCEPTOR, inject: [Link], useFactory: (link: Link) => link.whenSettled() },
  {
    provide: 'nestjs-cache-guard:connected',
    inject: [Binder, HotCacheInterceptor],
    useFactory: (binder: Binder, interceptor: HotCacheInterceptor) => binder.connect(interceptor),
  },
];
