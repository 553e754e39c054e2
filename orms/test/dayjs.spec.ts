import { expect, it } from '@jest/globals';
import dayjs from 'dayjs';
import timezone from 'dayjs/plugin/timezone.js';
import utc from 'dayjs/plugin/utc.js';
import { startApp } from '../../test/support/app.js';
import { advisedTypes, refusalOf } from './advice.js';

dayjs.extend(utc);
dayjs.extend(timezone);

it('has advice that works for dayjs, and keeps its zone', async () => {
  const days = [dayjs(0), dayjs.utc(0), dayjs(0).tz('Asia/Tokyo')];
  expect(refusalOf(days)).toContain('`types: [dayjs]`');

  const { cache } = await startApp({ redis: 'in-process' });
  const policy = { ttl: '1m', types: advisedTypes(days, { dayjs }) };
  const nextDays = (all: dayjs.Dayjs[]) => all.map((day) => day.add(1, 'day').format());
  for (let call = 0; call < 3; call++) {
    expect(nextDays(await cache.getOrLoad('days', async () => days, policy))).toEqual(
      nextDays(days),
    );
  }
  expect(cache.stats()).toMatchObject({ loads: 1, errors: 0 });
});
