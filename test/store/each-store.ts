import { beforeAll, beforeEach } from '@jest/globals';
import { onCleanUp } from '../support/cleanup.js';
import { RedisServer } from '../support/redis-server.js';
import { openStore } from './stores.js';

type Opened = Awaited<ReturnType<typeof openStore>>;

export const STORES = ['Redis', 'in-process'];

/** Gives each test of the enclosing `describe` an empty store of this kind. */
export function useStore(kind: string, onOpen: (opened: Opened) => unknown) {
  let source = kind;
  if (kind === 'Redis') beforeAll(async () => void (source = (await RedisServer.start()).url));
  beforeEach(async () => {
    const opened = await openStore(source);
    onCleanUp(opened.close);
    onOpen(opened);
  });
}
