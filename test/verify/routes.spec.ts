import { expect, it } from '@jest/globals';
import { Controller, Get, Param, Req, UseInterceptors } from '@nestjs/common';
import { HotCacheInterceptor } from 'nestjs-cache-guard';
import { serveApp } from '../ecosystem/http.js';
import { until } from '../support/async.js';

it('checks a route after its response has gone, and leaves that response alone', async () => {
  const shop = { price: 10, isPersonal: false, sentBeforeRun: [] as boolean[] };

  @Controller()
  @UseInterceptors(HotCacheInterceptor)
  class Shop {
    @Get('offer')
    offer(@Req() { res }: any) {
      if (shop.isPersonal) res.status(202);
      return { price: shop.price };
    }

    @Get('product/:id')
    product(@Param('id') id: string, @Req() { res }: any) {
      shop.sentBeforeRun.push(res.headersSent);
      res.setHeader('x-price', shop.price);
      return { id, price: shop.price };
    }
  }

  const options = { redis: 'in-process', defaults: { ttl: '1m', verify: 1 } };
  const { get, eventsOf } = await serveApp(options, { controllers: [Shop] });
  await get('/offer');
  await get('/product/1');
  Object.assign(shop, { price: 11, isPersonal: true });

  // A response for one client says nothing about the shared one.
  expect(await get('/offer')).toMatchObject({ status: 200, body: '{"price":10}' });
  await until(() => eventsOf('load').length === 3);
  const hit = await get('/product/1');
  await until(() => eventsOf('mismatch').some(({ method }) => method === 'Shop.product'));

  expect([hit.body, hit.headers['x-price']]).toEqual(['{"id":"1","price":10}', undefined]);
  expect(shop.sentBeforeRun).toEqual([false, true]);
  expect(eventsOf('mismatch')).toMatchObject([{ paths: ['result.price'] }]);
  expect(eventsOf('error')).toEqual([]);
});
