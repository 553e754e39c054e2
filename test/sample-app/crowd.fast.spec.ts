import { describe, expect, it } from '@jest/globals';
import { once } from 'node:events';
import { createServer } from 'node:http';
import type { AddressInfo } from 'node:net';
import { Crowd } from '../../sample-app/live/crowd.js';
import { stalenessOf, summarize, type Visit } from '../../sample-app/live/visits.js';
import { times } from '../support/async.js';
import { onCleanUp } from '../support/cleanup.js';

describe('a crowd', () => {
  /** The address of a server that gives every request this answer, or none. */
  async function answering(status?: number, code?: string) {
    const server = createServer((_request, response) => {
      if (status) response.writeHead(status).end(JSON.stringify({ statusCode: status, code }));
    });
    await once(server.listen(0, '127.0.0.1'), 'listening');
    onCleanUp(() => server.close().closeAllConnections());
    return `http://127.0.0.1:${(server.address() as AddressInfo).port}`;
  }

  it.each([
    [404, undefined, { outcome: 'answered' }],
    [503, 'CACHE_LOAD_REFUSED', { outcome: 'refused' }],
    [503, 'CACHE_WAIT_TIMEOUT', { outcome: 'failed', reason: 'CACHE_WAIT_TIMEOUT' }],
    [503, undefined, { outcome: 'failed', reason: 'HTTP 503' }],
    [200, undefined, { outcome: 'failed', reason: 'HTTP 200' }],
  ])('that expects 404 takes %i with the code %s as %j', async (status, code, visit) => {
    expect(await new Crowd().visit(await answering(status, code), 404)).toMatchObject(visit);
  });

  it('gives up on a server that never answers', async () => {
    const visit = await new Crowd({ timeout: 20 }).visit(await answering());
    expect(visit).toEqual({ outcome: 'failed', reason: 'no answer in time' });
  });

  it('connects beforehand, and then opens no connection for its visits', async () => {
    let connections = 0;
    const server = createServer((_request, response) => response.end());
    server.on('connection', () => connections++);
    await once(server.listen(0, '127.0.0.1'), 'listening');
    onCleanUp(() => server.close().closeAllConnections());
    server.keepAliveTimeout = 0;
    const url = `http://127.0.0.1:${(server.address() as AddressInfo).port}`;
    const crowd = new Crowd();

    await crowd.connect(Array(300).fill(url));

    expect(connections).toBe(300);
    expect(summarize(await times(300, () => crowd.visit(url))).answered).toBe(300);
    expect(connections).toBe(300);
  });

  it('counts an old price only for a request sent after the commit, until the last of them', () => {
    const visits = [1, 1, 2, 1, 2, 3].map((year, index): Visit => {
      const body = JSON.stringify({ priceCents: 10 * year, updatedAt: `200${year}` });
      return { outcome: 'answered', sentAt: index * 10, ms: 3, body };
    });
    const after = (at: number, updatedAt: string) =>
      stalenessOf(visits, { at, updatedAt, from: 10, to: 20 });
    expect(after(5, '2002')).toEqual({ price: 30, isFresh: true, stale: 2, freshAfter: 38 });
    expect(after(5, '2004')).toEqual({ price: 30, isFresh: false, stale: 5, freshAfter: null });
    expect(after(99, '2004')).toEqual({ price: 30, isFresh: null, stale: 0, freshAfter: null });
  });

  it('takes percentiles by nearest rank, of the answered requests alone', () => {
    const visits: Visit[] = Array.from({ length: 200 }, (_, n) => ({
      outcome: 'answered',
      sentAt: 0,
      ms: 200 - n,
      body: '',
    }));
    visits.push({ outcome: 'refused' }, { outcome: 'failed', reason: 'HTTP 500' });
    expect(summarize(visits)).toEqual({ answered: 200, refused: 1, failed: 1, p50: 100, p99: 198 });
    expect(summarize([])).toEqual({ answered: 0, refused: 0, failed: 0, p50: null, p99: null });
  });
});
