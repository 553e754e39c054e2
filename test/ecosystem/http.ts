import { jest } from '@jest/globals';
import type { INestApplication, ModuleMetadata } from '@nestjs/common';
import { ExpressAdapter } from '@nestjs/platform-express';
import type { CacheGuardOptions } from 'nestjs-cache-guard';
import { type IncomingMessage, type OutgoingHttpHeaders, request } from 'node:http';
import { createRequire } from 'node:module';
import { text } from 'node:stream/consumers';
import { compile, watch } from '../support/app.js';
import { HOST } from '../support/redis-server.js';

// Fastify's middleware plugin requires an ES module, which jest can do only from Node 24.9 on.
// So the real module is imported here, and handed to that `require`.
const middie = createRequire(import.meta.url).resolve('@fastify/middie');
const pathToRegexp = createRequire(middie).resolve('path-to-regexp');
const imported = await import(pathToRegexp);
jest.doMock(pathToRegexp, () => imported);
const { FastifyAdapter } = await import('@nestjs/platform-fastify');

/** Both trust a proxy on loopback, so that a test can send `X-Forwarded-Proto`. */
export const PLATFORMS = {
  Express() {
    const adapter = new ExpressAdapter();
    adapter.set('trust proxy', HOST);
    return adapter;
  },
  Fastify: () => new FastifyAdapter({ trustProxy: HOST }),
};

interface Setup {
  platform?: keyof typeof PLATFORMS;
  prepare?: (app: INestApplication) => unknown;
}

/** Serves an app on a free loopback port. Its client is `node:http`, as `fetch` cannot set `Host`. */
export async function serveApp(
  options: CacheGuardOptions,
  metadata: ModuleMetadata,
  { platform = 'Express', prepare }: Setup = {},
) {
  const { module, logs } = await compile(options, metadata);
  const app = module.createNestApplication(PLATFORMS[platform]());
  const watched = watch(app);
  await prepare?.(app);
  await app.listen(0, HOST);
  const url = await app.getUrl();

  async function send(method: string, path: string, headers: OutgoingHttpHeaders, body?: string) {
    const response = await new Promise<IncomingMessage>((resolve, reject) => {
      request(url + path, { method, headers, agent: false }, resolve)
        .on('error', reject)
        .end(body);
    });
    return {
      status: response.statusCode,
      headers: response.headers,
      cacheStatus: response.headers['cache-status'],
      body: await text(response),
    };
  }
  const get = (path: string, headers: OutgoingHttpHeaders = {}) => send('GET', path, headers);
  return { app, logs, send, get, ...watched };
}
