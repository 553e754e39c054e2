import type { Process } from './harness/process.js';
import type { Server } from './harness/server.js';
import { NEVER } from './history.js';
import type { FaultKind } from './scenario.js';
import type { World } from './world.js';

/** No lease ends in so short a pause, so every promise must hold through it. */
const HARMLESS_PAUSE = 150;

/** Shorter than `redisTimeout`, longer than it, and longer than a short lease. */
const DURATIONS = [10, 100, 400, 1_200, 2_500];

/** Makes one thing go wrong, on the shard of `name` or any. All but `kill` and `close` end by themselves. */
export function inject(world: World, kind: FaultKind, process: Process, name?: string) {
  const { fleet, random } = world;
  const { network } = fleet;
  const shard = name ? network.shardOf(name) : random.between(0, network.servers.length - 1);
  const server = network.servers[shard]!;
  const { connection } = process.store.transport.links[shard]!;
  const duration = random.pick(DURATIONS);
  const begin = (length = duration) => {
    world.log?.(`FAULT ${kind} in ${process.name} or s${shard} for ${length} ms`);
    world.faultsEndAt = Math.max(world.faultsEndAt, world.now + length);
    return length;
  };

  world.faults++;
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
      process.kill();
      return world.deaths$.next(process);
    case 'close':
      return process.runtime.soon(() => {
        begin(0);
        world.troubleUntil(process, Infinity);
        void process.core.close();
      });
    case 'cut-off':
      return process.cutOff(begin(), random.chance(0.5) ? shard : undefined);
    case 'shard-down':
      begin();
      return fleet.processes.forEach((each) => each.cutOff(duration, shard));
    case 'stray-commands':
      world.troubleUntil(process, world.now + duration);
      return connection.strand(begin());
    case 'late-commands':
      return connection.stall('commands', begin());
    case 'late-replies':
      return connection.stall('replies', begin());
    case 'lost-reply':
      return connection.afterNextWrite(() => connection.break(begin(random.pick([5, 50, 400]))));
    case 'lost-subscription':
      return process.store.subscription.lose(begin());
    case 'lost-stamps':
      world.forgotAt = world.now + begin(0);
      return server.delete(
        'stamp',
        server.names('stamp').filter(() => random.chance(0.7)),
      );
    case 'lost-ledger':
      world.forgotAt = world.now + begin(0);
      return server.beginLedger();
    case 'restart':
      world.mayNeedSweep = true;
      world.replacedAt = Math.max(world.replacedAt, world.now + duration);
      return fleet.replaceServer(shard, begin());
    case 'rollback': {
      const [snapshot, takenAt] = [server.snapshot(), world.now];
      const lag = begin(random.pick([0, 100, 400, 1_200]));
      return fleet.scheduler.at(takenAt + lag, () => {
        rollBack(world, shard, snapshot, takenAt, begin());
        world.rollbacks$.next(duration);
      });
    }
  }
}

/** The shard goes back to a snapshot, as after a restart or a failover to a replica that lagged. */
function rollBack(world: World, shard: number, snapshot: Server, takenAt: number, away: number) {
  const { fleet, history, random } = world;
  const allRestart = random.chance(0.3);
  const hasLost = fleet.network.servers[shard]!.evictions !== snapshot.evictions;
  world.mayNeedSweep ||= allRestart || hasLost || world.replacedAt > -Infinity;
  world.replacedAt = Math.max(world.replacedAt, world.now + away);
  world.log?.(`s${shard} goes back to ${takenAt}${allRestart ? ', and no process knew it' : ''}`);
  fleet.replaceServer(shard, away, snapshot);
  if (allRestart) {
    for (const { store } of fleet.processes) store.transport.links[shard]!.forgetRecord();
    return;
  }
  // Until its writer is back, a process that never heard of an eviction may vouch for the server.
  for (const write of history.writes) {
    if (write.delivered.time >= takenAt) [write.delivered, write.isOwed] = [NEVER, true];
  }
}
