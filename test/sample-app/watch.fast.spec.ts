import { expect, it, jest } from '@jest/globals';
import { NEVER } from 'rxjs';
import { Watch } from '../../sample-app/live/watch.js';
import { gate, sleep } from '../support/async.js';

it('a run may end while a check of the servers is under way', async () => {
  const check = gate();
  const stop = new AbortController();
  const watch = new Watch({ failures$: NEVER, check: check.pass } as any, stop);
  await watch.over(() => check.reached, 60_000);
  const abort = jest.spyOn(stop, 'abort');

  check.open();
  await sleep(0);

  // The late check was handled. An error in its handler would end the process.
  expect(abort).toHaveBeenCalledTimes(1);
});
