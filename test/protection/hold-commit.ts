import type { INestApplicationContext } from '@nestjs/common';
import { Store } from '../../lib/store/store.interface.js';
import { gate } from '../support/async.js';

/** Holds the app's next commit just before it is sent to the real store. */
export function holdNextCommit(app: INestApplicationContext) {
  const store = app.get(Store).loads;
  const commit = store.commit.bind(store);
  const held = gate();
  const done = new Promise<boolean>((resolve) => {
    store.commit = async (...args) => {
      store.commit = commit;
      await held.pass();
      const result = commit(...args);
      resolve(result.then(([status]) => status === 'held'));
      return result;
    };
  });
  return { reached: held.reached, send: () => (held.open(), done) };
}
