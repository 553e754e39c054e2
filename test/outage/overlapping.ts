import { beforeAll, describe, it } from '@jest/globals';
import { times } from '../support/async.js';
import { enterTest, leaveTest } from '../support/cleanup.js';

const AT_ONCE = 8;
/** Those of the whole test file that have not been run. */
const bodies: (() => Promise<unknown>)[] = [];

/**
 * A `describe` for tests that mostly wait: the bodies of all such tests of a file run side by side,
 * and then each is reported by its name. They must share nothing, which rules out `logs`, as Nest
 * has one logger.
 */
export function overlapping(title: string, define: (test: typeof it) => void) {
  const add = (body: () => Promise<unknown>) => {
    let result: Promise<unknown> | undefined;
    bodies.push(() => (result = body()));
    return async () => void (await (result ?? body()));
  };
  const test = (name: string, body: () => Promise<unknown>) => it(name, add(body));
  test.each =
    (rows: unknown[]) => (name: string, body: (...row: unknown[]) => Promise<unknown>) => {
      for (const row of rows.map((each) => (Array.isArray(each) ? each : [each]))) {
        it.each([row])(
          name,
          add(() => body(...row)),
        );
      }
    };
  describe(title, () => {
    define(test as never);
    beforeAll(async () => {
      enterTest();
      await times(AT_ONCE, async () => {
        while (bodies.length > 0) await bodies.shift()!().catch(() => {});
      });
      await leaveTest();
    }, 120_000);
  });
}
