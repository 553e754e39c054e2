import { expect, it } from '@jest/globals';
import { Controller, Get, Param, UseInterceptors } from '@nestjs/common';
import { HotCacheInterceptor } from 'nestjs-cache-guard';
import { AsyncLocalStorage } from 'node:async_hooks';
import { serveApp } from '../ecosystem/http.js';
import { until } from '../support/async.js';

it('checks a route after its response has gone, and leaves that response alone', async () => {
  const shop = { price: 10, isPersonal: false, sentBeforeRun: [] as boolean[] };
  const responses = new AsyncLocalStorage<any>();

  @Controller()
  @UseInterceptors(HotCacheInterceptor)
  class Shop {
    @Get('offer')
    offer() {
      if (shop.isPersonal) responses.getStore().status(202);
      return { price: shop.price };
    }

    @Get('product/:id')
    product(@Param('id') id: string) {
      const res = responses.getStore();
      shop.sentBeforeRun.push(res.headersSent);
      res.setHeader('server-timing', shop.price);
      return { id, price: shop.price };
    }
  }

  const options = { redis: 'in-process', defaults: { ttl: '1m', verify: 1 } };
  const { get, eventsOf } = await serveApp(
    options,
    { controllers: [Shop] },
    {
      prepare: (app) =>
        app.use((_request: unknown, response: unknown, next: () => void) =>
          responses.run(response, next),
        ),
    },
  );
  await get('/offer');
  await get('/product/1');
  Object.assign(shop, { price: 11, isPersonal: true });

  // A response for one client says nothing about the shared one.
  expect(await get('/offer')).toMatchObject({ status: 200, body: '{"price":10}' });
  await until(() => eventsOf('load').length === 3);
  const hit = await get('/product/1');
  await until(() => eventsOf('mismatch').some(({ method }) => method === 'Shop.product'));

  expect([hit.body, hit.headers['server-timing']]).toEqual(['{"id":"1","price":10}', undefined]);
  expect(shop.sentBeforeRun).toEqual([false, true]);
  expect(eventsOf('mismatch')).toMatchObject([{ paths: ['result.price'] }]);
  expect(eventsOf('error')).toEqual([]);
});
