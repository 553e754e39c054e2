import { Inject, Injectable, type OnModuleInit } from '@nestjs/common';
import { Core } from '../../core/core.js';
import { RedisLockService } from '../../lock/redis-lock.service.js';
import { Settings } from '../../options/settings.js';
import { PostgresFollower } from '../../postgres/postgres-follower.js';
import { NodeRuntime } from '../../runtime/node-runtime.js';
import { Store } from '../../store/store.interface.js';
import { OpenTelemetry } from '../../telemetry/open-telemetry.js';
import { Telemetry } from '../../telemetry/telemetry.js';
import { BootCheck } from './boot-check.js';
import { Shutdown } from './shutdown.js';

/** The order in which the parts start and stop. */
@Injectable()
export class Lifecycle implements OnModuleInit {
  constructor(
    private readonly settings: Settings,
    private readonly bootCheck: BootCheck,
    private readonly store: Store,
    private readonly locks: RedisLockService,
    private readonly core: Core,
    private readonly runtime: NodeRuntime,
    private readonly telemetry: Telemetry,
    private readonly otel: OpenTelemetry,
    @Inject(PostgresFollower) private readonly postgres: PostgresFollower | null,
    shutdown: Shutdown,
  ) {
    shutdown.add(() => this.close());
  }

  async onModuleInit(): Promise<void> {
    const { enabled } = this.settings;
    try {
      this.bootCheck.run();
      await this.otel.open();
      if (enabled) await Promise.all([this.store.open(), this.locks.open()]);
      await this.postgres?.open();
    } catch (error) {
      // Nest does not shut down an application that failed to start.
      await this.close();
      throw error;
    }
  }

  private async close(): Promise<void> {
    await this.core.close();
    // Only now: while a load can be stored, its queries must be seen.
    await this.postgres?.close();
    this.runtime.close();
    this.otel.close();
    this.telemetry.close();
  }
}
