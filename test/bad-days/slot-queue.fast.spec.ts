import { expect, it } from '@jest/globals';
import { type Queued, SlotQueue } from '../../lib/origin/slot-queue.js';
import type { Runtime } from '../../lib/runtime/runtime.js';
import { range } from './harness.js';

/** A request's name begins with its scope. The queue holds 1,000. */
function start() {
  const clock = { time: 0 };
  const queue = new SlotQueue(1_000, { now: () => clock.time } as Runtime);
  const [names, dropped] = [new Map<Queued | undefined, string>(), [] as string[]];
  const add = (...all: string[]) => {
    for (const name of all) {
      const request: Queued = {
        scope: name[0]!,
        isReturning: false,
        dropped: () => dropped.push(name),
      };
      names.set(request, name);
      queue.add(request);
    }
  };
  const drain = () => range(0, queue.size).map(() => names.get(queue.takeNext()));
  return { clock, add, drain, dropped };
}

it('scopes take turns, each with its oldest request', () => {
  const { add, drain } = start();
  add('a1', 'a2', 'a3', 'b1', 'b2', 'c1');
  expect(drain()).toEqual(['a1', 'b1', 'c1', 'a2', 'b2', 'a3']);
});

it('under overload they still take turns, and the newest scope goes first', () => {
  const { add, drain, clock } = start();
  add('a1', 'a2', 'b1', 'b2');
  clock.time = 3_000;
  add('c1', 'c2');
  expect(drain()).toEqual(['c1', 'b2', 'a2', 'c2', 'b1', 'a1']);
});

it('a full queue drops a request of the scope that has filled it', () => {
  const { add, drain, dropped } = start();
  add(...range(1, 1_001).map((index) => `a${index}`), 'b1');
  expect(dropped).toEqual(['a1001', 'a1000']);
  expect(drain().slice(0, 2)).toEqual(['a1', 'b1']);
});
