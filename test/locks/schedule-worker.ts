// One process of an application whose job every process schedules.
import 'reflect-metadata';
import { type INestApplicationContext, Injectable } from '@nestjs/common';
import { Cron, CronExpression, ScheduleModule } from '@nestjs/schedule';
import { type CacheGuardOptions, CacheGuardService, RedisLockService } from 'nestjs-cache-guard';
import type { LockOptions } from 'nestjs-cache-guard';
import { sleep } from '../support/async.js';
import { bootstrap, serve } from '../support/serve.js';

/** Times are epoch milliseconds, which the processes of one machine share. */
export interface Tick {
  job: string;
  askedAt: number;
  answeredAt: number;
  ran: boolean;
}

const ticks: Tick[] = [];
const apps: INestApplicationContext[] = [];

const commands = {
  /** `lag` is how far this process's clock is behind the others'. */
  async schedule(job: string, module: CacheGuardOptions, options: LockOptions, lag: number) {
    @Injectable()
    class Reports {
      constructor(private readonly locks: RedisLockService) {}

      @Cron(CronExpression.EVERY_SECOND)
      async send() {
        await sleep(lag);
        const askedAt = Date.now();
        const lock = await this.locks.tryAcquire(job, options);
        ticks.push({ job, askedAt, answeredAt: Date.now(), ran: lock !== null });
        await lock?.release();
      }
    }
    apps.push(
      await bootstrap(module, { imports: [ScheduleModule.forRoot()], providers: [Reports] }),
    );
  },
  ticks: (job: string) => ticks.filter((tick) => tick.job === job),
  errors: () => apps.reduce((sum, app) => sum + app.get(CacheGuardService).stats().errors, 0),
};

export type Commands = typeof commands;
serve(commands);
