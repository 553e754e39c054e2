import type { Provider } from '@nestjs/common';
import { ModulesContainer } from '@nestjs/core';
import { INTERCEPTOR } from '../decorators/declaration.js';
import { HotCacheInterceptor } from '../hot-cache.interceptor.js';
import { Binder } from './binder.js';
import { Instances } from './instances.js';
import { Link } from './link.js';
import { refuseOptionsCycle } from './options-cycle.js';

/** The providers that lead from a decorated instance to the interceptor. */
export const WIRING: Provider[] = [
  Link,
  Binder,
  Instances,
  {
    provide: INTERCEPTOR,
    inject: [Link, ModulesContainer],
    useFactory: async (link: Link, modules: ModulesContainer) => {
      if (!(await link.connectsAtOnce())) refuseOptionsCycle(modules);
      return link;
    },
  },
  {
    provide: 'nestjs-cache-guard:connected',
    inject: [Binder, HotCacheInterceptor],
    useFactory: (binder: Binder, interceptor: HotCacheInterceptor) => binder.connect(interceptor),
  },
];
