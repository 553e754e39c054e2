import type { Process } from '../harness/process.js';
import type { Server } from '../harness/server.js';
import { NEVER } from '../history.js';
import type { World } from '../world.js';
import { wakeUp } from './waits.js';

/** How long a process may take to notice that its server is back, and to send what it owes. */
const RECOVERY = 1_000;

/** How long a process goes on looking for intents when the last has gone. */
const LOOKS = 1_000;

/** Judges the fleet when no step is left, or the time is up. */
export function checkAtRest(world: World) {
  const { fleet, history, scenario } = world;
  const work = [...history.calls, ...history.runs, ...history.writes, ...history.locks];
  const stuck = work.find(({ process, ended }) => ended === NEVER && !process.isDead);
  const what = () => ('id' in stuck! ? stuck.id : 'Work') + ` in ${stuck!.process.name}`;
  world.check('every call ends', !stuck, () => `${what()} never ended.`);

  const ends = work.map(({ ended }) => (ended === NEVER ? 0 : ended.time));
  const lastEnd = Math.max(world.faultsEndAt, world.restartedAt, world.lastPlanned, ...ends);
  const { lease } = scenario.module.lock;
  // An intent's lease may be taken over once more, by a process that then fails to evict.
  const forIntents = history.writes.some(({ hasIntent }) => hasIntent)
    ? LOOKS + (world.isFaulty ? lease : 0)
    : 0;
  const allowed =
    scenario.size * wakeUp(world) + (world.isFaulty ? RECOVERY + lease : 0) + forIntents;
  const isQuiet = fleet.scheduler.isIdle && world.now <= lastEnd + allowed;
  world.check('no timer leaks', isQuiet, () => `A timer ran at ${world.now}, after ${lastEnd}.`);

  for (const process of fleet.processes.filter(({ isDead }) => !isDead)) {
    checkEmpty(world, process.name, heldBy(process));
  }
  // What a fault leaves on the server goes with its lease.
  if (world.faultsEndAt === -Infinity) {
    for (const server of fleet.network.servers) checkEmpty(world, 'A server', heldOn(server));
  }
  if (world.replacedAt > -Infinity && !world.mayNeedSweep && world.faults === 1) {
    const { sweptAt } = fleet.network;
    world.check(
      'a failover that lost nothing keeps the cache',
      sweptAt === -Infinity,
      () => `It was swept at ${sweptAt}.`,
    );
  }
}

function checkEmpty(world: World, holder: string, counts: Record<string, number>) {
  for (const [what, count] of Object.entries(counts)) {
    world.check('nothing is left held', count === 0, () => `${holder} still has ${count} ${what}.`);
  }
}

// No caller can see these, so they are read from private fields, whose names the compiler checks.

function heldBy({ core, locks }: Process) {
  return {
    flights: core['parts'].flights['byId'].size,
    slots: core['slots']['using'],
    'slots in an outage': core['slots']['usingInOutage'],
    'open batches': core.origin.open.size,
    'requests for slots': core['slots']['queued'],
    'locks of loads': core.validity.fences.held.all.length,
    intents: core.invalidator['intents']['held'].all.length,
    leases: locks['leases'].size,
    'waiters for locks': locks['lines']['size'],
  };
}

function heldOn({ store: server, intents }: Server) {
  const running = server.loads['running'];
  return {
    'locks of loads': server.loads.locks
      .names()
      .filter((id) => server.loads.locks.get(id) !== 'paused').length,
    'running loads': running.names().flatMap((id) => running.get(id)!.names()).length,
    "users' locks": server['locks'].names().length,
    intents: intents.size,
    'records of slots': server['demands'].names().length,
  };
}
