import { endOf, mayConcern } from '../history.js';
import type { Answer, CallRecord, RunRecord } from '../history.js';
import type { World } from '../world.js';
import { isStored } from './one-load.js';

/** A flight lets this pass before it asks again for a call that has joined it. */
const ASK_AGAIN = 50;
const POLL = { withNotices: 1_000, without: 80 };

/** Judges how long a call took. */
export function checkWait(world: World, call: CallRecord, answer: Answer, together: CallRecord[]) {
  const took = () => `${call.id} took ${world.now - call.began.time} ms`;
  checkIdleTime(world, call, together);
  if (world.isFaulty) return;
  if (call.abortedAt !== undefined) {
    // A reload then evicts what was built from its entry.
    const isPrompt = world.now <= call.abortedAt + world.trips(call.kind === 'reload' ? 3 : 2);
    world.check('signalOf', isPrompt, () => `${took()}, though it aborted at ${call.abortedAt}.`);
  }
  if (call.kind !== 'get') return;
  checkStaleValue(world, call, answer);

  const { loads, module, calls } = world.scenario;
  const isPlain = loads.hanging + loads.forbidden + loads.nested + calls.aborted === 0;
  if (!isPlain || module.maxConcurrentLoads) return;
  if (!world.history.writes.some((write) => mayConcern(world.scenario, write, call.key))) {
    checkFailuresInLine(world, call);
    checkUnstored(world, call);
  }
  if (loads.failing > 0) return;
  checkEvictedLoad(world, call, answer);
  // One that is running, one that began too soon to be sure of, and one to take.
  const longest = 4 * (loads.time + wakeUp(world));
  const isInTime = world.now - call.began.time <= longest;
  world.check('a call waits through few loads', isInTime, () => `${took()}.`);
}

/** A call does not wait out another process's load of a key that has been evicted since. */
function checkEvictedLoad(world: World, call: CallRecord, answer: Answer) {
  const { history, scenario } = world;
  const [write, ...more] = history.writes.filter((it) => mayConcern(scenario, it, call.key));
  if (write?.kind !== 'evict' || more.length > 0 || write.ended.order > call.began.order) return;
  const runs = history.loadsOf(call.key).map(({ run }) => run);
  const [old, next] = runs.filter((run) => endOf(run) > write.began.time);
  if (!old || old.began.order > write.began.order || old.process === call.process) return;
  if (!next || answer.type !== 'row' || scenario.uses.secondPolicy) return;
  const isPrompt = next.began.time <= call.began.time + wakeUp(world);
  world.check('no wait for an evicted load', isPrompt, () => `${call.id} waited for one.`);
}

/** After two failures elsewhere, a process tries for itself. A third may end before it has heard. */
function checkFailuresInLine(world: World, call: CallRecord) {
  if (world.scenario.loads.failing === 0 || world.scenario.uses.secondPolicy) return;
  let [inLine, from] = [0, call.began.time];
  const runs = world.history.loadsOf(call.key).map(({ run }) => run);
  const own = runs.find((run) => run.process === call.process && run.began.time >= from);
  const until = own?.began.time ?? world.now;
  for (const run of runs) {
    const isHeard = run.ended.time - run.began.time > world.trips(4);
    if (!run.hasFailed || run.process === call.process || run.began.time < from) continue;
    if (isHeard && run.ended.time < until) [inLine, from] = [inLine + 1, run.ended.time];
  }
  const detail = () => `${call.id} waited through ${inLine} failures.`;
  world.check('failures do not come in single file', inLine <= 3, detail);
}

/** To wait for another process's result gains nothing once it is known that none is stored. */
function checkUnstored(world: World, call: CallRecord) {
  const loads = world.history.loadsOf(call.key);
  if (loads.some(({ gives, run }) => gives !== 'unstored' || run.hasFailed)) return;
  const isMarked = loads.some(({ run }) => {
    const age = call.began.time - run.ended.time;
    return age > world.trips(4) && age < 1_000;
  });
  const own = loads.find(
    ({ run }) => run.process === call.process && endOf(run) >= call.began.time,
  );
  if (!isMarked || !own) return;
  // It may join a call that polls, and has yet to see the marker.
  const isPolling = !world.scenario.network.hasNotices && own.call !== call;
  const limit = world.trips(6) + (isPolling ? ASK_AGAIN : 0);
  const isPrompt = own.run.began.time <= call.began.time + limit;
  world.check('no wait for an unstored result', isPrompt, () => `${call.id} waited for one.`);
}

/** With the default `loadTimeout`, only loads that wait for each other can reach it. */
export function checkRunEnd(world: World, run: RunRecord) {
  if (world.isFaulty || world.scenario.policy.loadTimeout || !world.scenario.loads.nested) return;
  if (world.scenario.loads.time > 300) return;
  const detail = () => `The load for ${run.calls[0]!.id} ran until its loadTimeout.`;
  world.check('no deadlock', run.ended.time < run.timesOutAt, detail);
}

/** The longest from the end of one load until the next begins, or a waiter has its answer. */
export function wakeUp(world: World) {
  return world.trips(10) + ASK_AGAIN + (world.scenario.network.hasNotices ? 0 : 2 * POLL.without);
}

/** A call waits only for a load. When that has died with its process, it waits for one lease. */
function checkIdleTime(world: World, call: CallRecord, together: CallRecord[]) {
  const { history, scenario } = world;
  const { maxConcurrentLoads, maxLoadsInOutage, lock } = scenario.module;
  const awaited = new Set(
    together.flatMap(({ key }) => history.loadsOf(key)).map(({ run }) => run.turn),
  );
  const isAwaited = ({ turn }: RunRecord) =>
    maxConcurrentLoads || maxLoadsInOutage || awaited.has(turn);

  let busyUntil = Math.max(call.began.time, world.faultsEndAt);
  let longest = 0;
  for (const run of history.runs.filter(isAwaited)) {
    longest = Math.max(longest, run.began.time - busyUntil);
    busyUntil = Math.max(busyUntil, endOf(run));
  }
  longest = Math.max(longest, world.now - busyUntil);
  // A slot may go to each process in turn, and be of no use to it.
  const turns = maxConcurrentLoads ? scenario.size : 1;
  // A command that is resent finds its own lock, so a lost reply leaves none behind.
  const mayLeaveLock =
    scenario.writes.dying > 0 || scenario.faults.kinds.some((kind) => !kind.startsWith('lost-'));
  const afterFault = Math.max(mayLeaveLock ? lock.lease : 0, POLL.withNotices);
  const limit = turns * wakeUp(world) + (world.isFaulty ? afterFault : 0);
  const rule = world.isFaulty ? 'a takeover within a lease' : 'no wait without a load';
  world.check(
    rule,
    longest <= limit,
    () => `${call.id} waited ${longest} ms while nothing loaded.`,
  );
}

/** A call that has an expired value at hand gets it as early as its policy says, and no error. */
function checkStaleValue(world: World, call: CallRecord, answer: Answer) {
  const { history, scenario } = world;
  const { strategy, softTimeout, staleIfError, staleTtl } = scenario.policy;
  const { forbidden, empty, unstored } = scenario.loads;
  if (forbidden + empty + unstored > 0 || scenario.uses.secondPolicy || call.signal?.aborted)
    return;
  if (history.writes.some((write) => mayConcern(world.scenario, write, call.key))) return;
  const loads = history.loadsOf(call.key);
  // What was built from a degraded answer is not kept, and takes the place of what was.
  if (loads.some(({ run }) => run.reads.length > 0)) return;
  const isAtHand = loads.some((load) => {
    const storedAt = load.run.ended.time;
    const isThere = storedAt + world.trips(4) < call.began.time && world.now < storedAt + staleTtl;
    return isThere && load.gives === 'row' && isStored(world, load) && !load.call.parent;
  });
  if (!isAtHand) return;

  const longest = strategy === 'logical-expire' ? 0 : softTimeout;
  // A call inside a refresh waits for a fresh value.
  const isInRefresh = call.parent?.calls.some(({ ended }) => ended.order < call.began.order);
  if (longest !== undefined && !isInRefresh) {
    const isPrompt = world.now - call.began.time <= longest + world.trips(4) + 1;
    world.check('a stale value comes in time', isPrompt, () => `${call.id} waited for a load.`);
  }
  if (longest !== undefined || staleIfError) {
    world.check('staleIfError', answer.type === 'row', () => `${call.id} got no stale value.`);
  }
}
