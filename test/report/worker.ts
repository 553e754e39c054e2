import 'reflect-metadata';
import { CacheGuardService } from 'nestjs-cache-guard';
import { bootstrap, serve } from '../support/serve.js';
import { Shop } from './shop.js';

const options = { redis: process.env.REDIS, namespace: 'shop', redisTimeout: '10s', settleTime: 0 };
const app = await bootstrap(options, { providers: [Shop] });

const commands = {
  async call(method: keyof Shop, argument: number | string, count = 1) {
    while (count-- > 0) await app.get(Shop)[method](argument as never);
  },
  evictTags: (tag: string) => app.get(CacheGuardService).evictTags(tag),
};

export type Commands = typeof commands;
serve(commands);
