// A process whose writes commit, and then never end.
import { Injectable } from '@nestjs/common';
import {
  type CacheGuardOptions,
  CacheGuardService,
  evictAfter,
  HotCacheEvict,
} from 'nestjs-cache-guard';
import 'reflect-metadata';
import { bootstrap, serve } from '../support/serve.js';

type Hang = () => Promise<never>;

@Injectable()
class Writer {
  @HotCacheEvict({ key: 'named' })
  named(hang: Hang) {
    return hang();
  }

  @HotCacheEvict()
  added(hang: Hang) {
    evictAfter({ key: 'added' });
    return hang();
  }

  @HotCacheEvict({ tags: 'in a transaction' })
  async inner() {}
}

const commands = {
  /** Resolves when three writes are past their commits. */
  async write(options: CacheGuardOptions) {
    const app = await bootstrap(options, { providers: [Writer] });
    const [writer, cache] = [app.get(Writer), app.get(CacheGuardService)];
    const writes = [
      (hang: Hang) => writer.named(hang),
      (hang: Hang) => writer.added(hang),
      (hang: Hang) => cache.aroundTransaction(() => writer.inner().then(hang)),
    ];
    for (const write of writes) {
      await new Promise<void>(
        (committed) => void write(() => (committed(), new Promise(() => {}))),
      );
    }
  },
};

export type Commands = typeof commands;
serve(commands);
