// `npm run check:install` runs the same cases on each version of Nest.
import { beforeAll, test } from '@jest/globals';
import { wiring } from '../install/wiring.js';
import { RedisServer } from '../support/redis-server.js';

let server: RedisServer;
beforeAll(async () => {
  server = await RedisServer.start();
});

test.each(Object.entries(wiring))('%s', (_, check) => check(server.url));
