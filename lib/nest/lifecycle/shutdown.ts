import { Injectable, Module, type OnApplicationShutdown } from '@nestjs/common';
import { ModulesContainer } from '@nestjs/core';

/**
 * Runs its tasks after every other module's `onApplicationShutdown`, so that those can still evict.
 *
 * Nest calls hooks in the order of each module's distance from the root, and its versions differ on
 * the direction. So one empty module stands at each end, and the second to be called runs the tasks.
 * `CacheGuardModule` itself keeps its place, which also decides when it starts.
 */
@Injectable()
export class Shutdown {
  private readonly tasks: (() => Promise<void>)[] = [];
  private endsReached = 0;

  add(task: () => Promise<void>): void {
    this.tasks.push(task);
  }

  async reachEnd(): Promise<void> {
    if (++this.endsReached % 2 === 0) await Promise.all(this.tasks.map((task) => task()));
  }
}

abstract class End implements OnApplicationShutdown {
  constructor(
    private readonly shutdown: Shutdown,
    modules: ModulesContainer,
    distance: number,
  ) {
    for (const module of modules.values()) {
      if (module.metatype === this.constructor) module.distance = distance;
    }
  }

  onApplicationShutdown(): Promise<void> {
    return this.shutdown.reachEnd();
  }
}

@Module({ providers: [Shutdown], exports: [Shutdown] })
class CacheGuardFarEnd extends End {
  constructor(shutdown: Shutdown, modules: ModulesContainer) {
    super(shutdown, modules, Infinity);
  }
}

/** Provides `Shutdown`. */
@Module({ imports: [CacheGuardFarEnd], exports: [CacheGuardFarEnd] })
export class CacheGuardShutdown extends End {
  constructor(shutdown: Shutdown, modules: ModulesContainer) {
    super(shutdown, modules, -Infinity);
  }
}
