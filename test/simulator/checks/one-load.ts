import { nameOfKey } from '../../../lib/runtime/store-name.js';
import {
  endOf,
  isInsideBatch,
  type Load,
  mayConcern,
  NEVER,
  type Stamp,
  type WriteRecord,
} from '../history.js';
import type { World } from '../world.js';

const JITTER = 0.1;

/** Judges a load that has just begun by the other loads of its key. */
export function checkLoad(world: World, load: Load) {
  const others = world.history.loadsOf(load.key).filter((other) => other !== load);
  const running = others.filter(({ run }) => world.isRunning(run));
  const beside = (loads: Load[]) => () =>
    `#${load.index} of ${load.key} began beside ${loads.map(({ index }) => `#${index}`).join()}.`;

  if (isInOutage(load)) {
    const rivals = running.filter(
      (other) => other.run.process === load.run.process && isInOutage(other),
    );
    world.check('one load for a process in an outage', rivals.length === 0, beside(rivals));
  }
  if (!isCounted(world, load, others)) return;

  const counted = running.filter((other) => isCounted(world, other, others));
  world.check('trouble never multiplies load', counted.length < 2, beside(counted));
  // Two policies take each other's entries for misses, and a reload takes no load that has begun.
  if (world.scenario.uses.secondPolicy || world.scenario.calls.reloading) return;

  const rivals = wasJustOverruled(world, load)
    ? []
    : counted.filter((other) => !mayBeOverruled(world, other));
  const isStarving = world.history.events.some(({ event }) => event.type === 'bypass');
  const hasExcuse = isStarving && (world.scenario.writes.count > 0 || world.isFaulty);
  if (!hasExcuse) world.check('one load', rivals.length === 0, beside(rivals));

  const last = others.at(-1);
  if (!last || running.length > 0 || others.some((other) => !isCounted(world, other, others)))
    return;
  if (!isStored(world, last) || mayBeOverruled(world, last) || hasExcuse) return;
  // A process that stalls between its claim and its load may have lost the lock meanwhile.
  if (world.isFaulty && mayBeOverruled(world, load)) return;
  // An entry ends with those that its load read, and soon after an eviction it is kept less long.
  if (last.run.reads.length > 0 || maySettle(world, last)) return;
  const { ttl, refreshAhead } = world.scenario.policy;
  // It may be a refresh if its call has its answer, which a batch keeps until all its ids have one.
  if (refreshAhead && (load.call.ended !== NEVER || load.call.kind === 'batch')) return;
  const isExpired = world.now >= last.run.ended.time + ttl * (1 - JITTER) - 1;
  const detail = () => `#${load.index} of ${load.key} began while #${last.index} was fresh.`;
  world.check('a fresh value is not loaded again', isExpired, detail);
}

/** A load that has only outlived its lease, with no rival and no write, is still stored. */
export function checkFences(world: World) {
  const { calls, writes, events } = world.history;
  if (Math.max(world.restartedAt, world.forgotAt) > -Infinity || world.scenario.policy.loadTimeout)
    return;
  for (const { process, event, at } of events) {
    if (event.type !== 'fenced') continue;
    const isBefore = ({ began }: { began: Stamp }) => began.order < at.order;
    const hasCause =
      writes.some(
        (write) => write.asked.order < at.order && mayConcern(world.scenario, write, event.key),
      ) ||
      calls.some((call) => isBefore(call) && call.key === event.key && call.process !== process) ||
      world.history.loadsOf(event.key).filter(({ run }) => isBefore(run)).length > 1;
    const detail = () => `The load of ${event.key} in ${process.name} was not stored.`;
    world.check('a fence has a cause', hasCause, detail);
  }
}

/** Whether the load gave a result that the cache keeps. */
export function isStored(world: World, { run, gives }: Load) {
  const hasEnded = run.ended.time < run.timesOutAt && run.ended.time <= world.now;
  return hasEnded && !run.hasFailed && (gives === 'row' || gives === 'empty');
}

/** Whether a write may have reached the server after the load's claim. */
export function mayBeOverruled(world: World, { key, call }: Load) {
  return mayBeEvictedSince(world, key, call.began.time, call.began.order);
}

function maySettle(world: World, { key, call }: Load) {
  const { settleTime } = world.scenario.module;
  return (
    settleTime > 0 && mayBeEvictedSince(world, key, call.began.time - settleTime - world.trips(1))
  );
}

/** An intent that was not dropped, and a command that went astray, evict again at any time. */
function mayBeEvictedSince(world: World, key: string, time: number, order = 0) {
  const { scenario, history, forgotAt, isFaulty } = world;
  const mayStray = scenario.faults.kinds.includes('stray-commands') && world.faultsEndAt >= time;
  const isSince = ({ delivered, hasIntent }: WriteRecord) =>
    (delivered.time >= time && delivered.order > order) || (isFaulty && (hasIntent || mayStray));
  return (
    forgotAt >= time ||
    history.writes.some((write) => isSince(write) && mayConcern(scenario, write, key))
  );
}

/** A write between a load's claim and its start lets a later claim start first. */
function wasJustOverruled(world: World, { key, call }: Load) {
  const claimedAfter = world.now - world.trips(1);
  const mayHaveStalled = world.faultsEndAt >= claimedAfter;
  const since = Math.max(call.began.time, mayHaveStalled ? 0 : claimedAfter);
  return mayBeEvictedSince(world, key, since);
}

/** The limits on loads leave out these cases, which the docs list. */
function isCounted(world: World, load: Load, others: Load[]) {
  const { process, began } = load.run;
  if (!world.isSoundSince(process, began.time) || isInsideBatch(load.call)) return false;
  const ended = others.filter(({ run }) => endOf(run) <= began.time);
  if (ended.some(({ gives }) => gives === 'unstored')) return false;
  return ended.filter((other) => !isStored(world, other)).length < 2;
}

/** Whether it began in the outage that its process is in now. */
function isInOutage({ key, run: { process, began }, call }: Load) {
  const { state, downSince } = process.store.transport.to(nameOfKey(key));
  return state === 'down' && downSince <= began.time && !isInsideBatch(call);
}
