import type { Process } from './harness/process.js';
import type { FaultKind } from './scenario.js';
import type { World } from './world.js';

/** No lease ends in so short a pause, so every promise must hold through it. */
const HARMLESS_PAUSE = 150;

/** Shorter than `redisTimeout`, longer than it, and longer than a short lease. */
const DURATIONS = [10, 100, 400, 1_200, 2_500];

/** Makes one thing go wrong. All but `kill` and `close` end by themselves. */
export function inject(world: World, kind: FaultKind, process: Process) {
  const { fleet, random } = world;
  const { connection } = process.store.transport;
  const duration = random.pick(DURATIONS);
  const begin = (length = duration) => {
    world.log?.(`FAULT ${kind} in ${process.name} for ${length} ms`);
    world.faultsEndAt = Math.max(world.faultsEndAt, world.now + length);
    return length;
  };

  switch (kind) {
    case 'pause':
      if (duration > HARMLESS_PAUSE) world.troubleUntil(process, world.now + duration);
      return process.pause(begin());
    case 'kill':
      begin(0);
      world.troubleUntil(process, Infinity);
      for (const run of world.history.runs) {
        if (run.process !== process || !world.isRunning(run)) continue;
        [run.ended, run.hasFailed] = [world.stamp(), true];
      }
      return process.kill();
    case 'close':
      return process.runtime.soon(() => {
        begin(0);
        world.troubleUntil(process, Infinity);
        void process.core.close();
      });
    case 'cut-off':
      return process.cutOff(begin());
    case 'late-commands':
      return connection.stall('commands', begin());
    case 'late-replies':
      return connection.stall('replies', begin());
    case 'lost-reply':
      return connection.afterNextWrite(() => connection.break(begin(random.pick([5, 50, 400]))));
    case 'lost-subscription':
      return process.store.subscription.lose(begin());
    case 'restart':
      world.restartedAt = Math.max(world.restartedAt, world.now + duration);
      return fleet.restartServer(begin());
  }
}
