import { isUnknownId } from '../database.js';
import { NEVER, type RunRecord } from '../history.js';
import type { World } from '../world.js';

/** A slot that was given before an outage may still be passed on for this long. */
const LAST_TURN = 100;
const OVERLOADED_AFTER = 2_000;

/** Judges a run that has just begun by all that protects the database. */
export function checkLimits(world: World, run: RunRecord) {
  const { maxBatch } = world.scenario.uses;
  world.check('maxBatch', run.calls.length <= maxBatch, () => `A run had ${run.calls.length} ids.`);
  checkSlots(world, run);
  checkOutageSlots(world, run);
  checkBreaker(world, run);
  checkRation(world, run);
  if (world.scenario.kind === 'overload') checkNewestFirst(world, run);
}

/** A nested load runs on its parent's slot. */
function runsWithSlots(world: World) {
  return world.history.runs.filter((run) => world.isRunning(run) && !run.calls[0]!.parent);
}

function checkSlots(world: World, { process }: RunRecord) {
  const limit = world.scenario.module.maxConcurrentLoads;
  if (limit === undefined || !world.isSoundSince(process, world.now)) return;
  const runs = runsWithSlots(world).filter((run) =>
    world.isSoundSince(run.process, run.began.time),
  );
  world.check(
    'maxConcurrentLoads',
    runs.length <= limit,
    () => `${runs.length} loads ran at once.`,
  );
}

function checkOutageSlots(world: World, { process }: RunRecord) {
  const { maxConcurrentLoads, maxLoadsInOutage: limit = maxConcurrentLoads } =
    world.scenario.module;
  if (limit === undefined || process.store.transport.home.state !== 'down') return;
  const since =
    Math.max(process.store.transport.home.downSince, process.runtime.resumesAt) + LAST_TURN;
  const runs = runsWithSlots(world).filter(
    (run) => run.process === process && run.began.time > since,
  );
  const detail = () => `${process.name} ran ${runs.length} loads at once without Redis.`;
  world.check('maxLoadsInOutage', runs.length <= limit, detail);
}

/** It follows the breaker up to its first success after it has opened, or its first trial. */
function checkBreaker(world: World, { process, method }: RunRecord) {
  const { policy, calls } = world.scenario;
  // A load that its caller aborted counts for nothing, and its event does not say so.
  if (!policy.breaker || calls.aborted) return;
  // The parts of a merged batch have an event each, but pass the breaker and count for it as one.
  const runs = world.history.runs.filter((run) => run.process === process && run.method === method);
  if (new Set(runs.map(({ turn }) => turn)).size < runs.length) return;
  let failures = 0;
  for (const { process: source, event, at } of world.history.events) {
    if (source !== process || event.type !== 'load' || event.method !== method) continue;
    failures = event.outcome === 'failure' ? failures + 1 : 0;
    if (failures < policy.breaker.failures) continue;
    const detail = () => `${process.name} ran ${method}, whose breaker opened at ${at.time}.`;
    return world.check('breaker', world.now >= at.time + policy.breaker.openFor, detail);
  }
}

/** A process has a filter once its build has ended there. A `clear` drops it. */
function checkRation(world: World, { process, method }: RunRecord) {
  const { history, scenario } = world;
  const { knownIds } = scenario.uses;
  if (!knownIds || world.isFaulty || history.writes.some(({ kind }) => kind === 'clear')) return;
  const built = history.events.find(
    ({ process: source, event }) =>
      source === process && event.type === 'load' && event.method === `${method}.knownIds`,
  );
  if (!built) return;
  const since = built.at.time + world.trips(1) + 1;
  const rationed = history.loads.filter(
    ({ key, run, call }) =>
      run.process === process &&
      run.method === method &&
      isUnknownId(key) &&
      call.kind !== 'reload' &&
      call.began.time > since &&
      !history.loadsOf(key).some((other) => other.run.began.order < run.began.order),
  );
  const allowed = knownIds.unknownPerSecond * (Math.floor((world.now - since) / 1_000) + 2);
  const detail = () => `${process.name} loaded ${rationed.length} unknown ids.`;
  world.check('knownIds rations', rationed.length <= allowed, detail);
}

/** In this kind of scenario each call has a key of its own. */
function checkNewestFirst(world: World, { process, calls: [served] }: RunRecord) {
  const queuedBy = world.now - world.trips(6);
  const queued = world.history.calls.filter(
    ({ process: caller, key, began, ended }) =>
      caller === process &&
      ended === NEVER &&
      began.time < queuedBy &&
      world.history.loadsOf(key).length === 0,
  );
  if (!queued.some(({ began }) => began.time < queuedBy - OVERLOADED_AFTER)) return;
  // A call joins the queue when its read is answered.
  const newer = queued.find(({ began }) => began.time > served!.began.time + world.trips(2));
  world.check('newest first in overload', !newer, () => `${served!.id} went before ${newer!.id}.`);
}
