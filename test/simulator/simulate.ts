import { nameOfKey } from '../../lib/runtime/store-name.js';
import { Application, EXTRA_TAG } from './application.js';
import { checkAtRest, checkFences } from './checks/index.js';
import { LOAD_TAGS, RESULT_TAGS } from './database.js';
import { inject } from './faults.js';
import type { Process } from './harness/process.js';
import { groupOf, leadingOf } from './history.js';
import { scenarioOf, type WriteKind } from './scenario.js';
import { World } from './world.js';
import { Writes } from './writes.js';

/** Nothing that ends takes this long. */
const TIME_LIMIT = 600_000;
const UNKNOWN_IDS = ['u0', 'u1', 'u2', 'u3', 'u4', 'u5'];

/** Runs the scenario of a seed, until it ends or breaks a rule. `trace` is given all that happens. */
export async function simulate(seed: number, trace?: string[]) {
  const world = new World(scenarioOf(seed), trace);
  const application = new Application(world);
  const writes = new Writes(world, application);
  const runToRest = async () => {
    await world.fleet.scheduler.run(world.now + TIME_LIMIT, () => world.violation !== undefined);
    checkAtRest(world);
    checkFences(world);
  };
  try {
    plan(world, application, writes);
    await runToRest();
    if (!world.violation) {
      void checkRecovery(world, application, writes);
      await runToRest();
    }
  } catch (error) {
    world.check('nothing throws', false, () => (error as Error).stack ?? String(error));
  } finally {
    world.fleet.dispose();
  }
  return world;
}

/** What a failure prints. */
export function report({ scenario: { seed, kind }, violation }: World) {
  const replay = `npm run test:simulator -- --seed ${seed}`;
  return `Seed ${seed} (${kind}) broke "${violation!.rule}": ${violation!.detail} Replay: ${replay}`;
}

/** Gives each call, write, lock and fault a time and a process. */
function plan(world: World, application: Application, writes: Writes) {
  const { scenario, random, fleet } = world;
  const times: number[] = [];
  // Half of all things happen just after another, where the races are.
  const nextTime = () => {
    const isClose = times.length > 0 && scenario.kind !== 'storm' && random.chance(0.5);
    const offset = random.pick([0, 0, scenario.loads.time]) + random.between(0, world.trips(3));
    times.push(isClose ? random.pick(times) + offset : random.between(1, scenario.duration));
    return times.at(-1)!;
  };
  const repeat = (count: number, act: (process: Process, index: number) => unknown) => {
    for (let index = 0; index < count; index++) {
      const process = random.pick(fleet.processes);
      const time = nextTime();
      world.lastPlanned = Math.max(world.lastPlanned, time + scenario.loads.time);
      fleet.scheduler.at(time, () => act(process, index), process.runtime);
    }
  };

  if (scenario.isAudited) {
    for (const process of fleet.processes) {
      for (const key of scenario.keys)
        process.runtime.soon(() => void application.call(process, 'get', [key]));
    }
  }
  repeat(scenario.calls.count, (process, index) => {
    const { keys, calls, uses, kind } = scenario;
    if (kind === 'overload') return application.call(process, 'get', [keys[index]!]);
    const ids = uses.knownIds && random.chance(0.5) ? UNKNOWN_IDS : keys;
    if (random.chance(calls.batched)) {
      return application.call(process, 'batch', random.some(ids, random.between(1, 4)));
    }
    return application.call(process, random.chance(calls.reloading) ? 'reload' : 'get', [
      random.pick(ids),
    ]);
  });
  repeat(scenario.writes.count, async (process) => {
    const [kind, names] = writeOf(world, random.pick(scenario.writes.kinds));
    const name = kind === 'evictTags' ? names[0] : names[0] && nameOfKey(names[0]);
    const fault = random.chance(scenario.faults.atWrites) && random.pick(scenario.faults.kinds);
    // A rollback begins with its snapshot, so it must come first to lose the write.
    if (fault === 'rollback') inject(world, fault, process, name);
    await writes.write(process, kind, names, random.pick(scenario.writes.styles));
    if (fault && fault !== 'rollback') inject(world, fault, process, name);
    if (scenario.isAudited) for (const delay of [1, 500]) application.readLater(delay);
    // The first call after a write is the likeliest to get the old value.
    const reader = random.pick([process, ...fleet.processes]);
    const read = () => void application.call(reader, 'get', [random.pick(scenario.keys)]);
    if (random.chance(0.5)) reader.runtime.soon(read);
    const settled = scenario.module.settleTime + 3 * scenario.loads.time + world.trips(12);
    if (scenario.replicaLag > 0 && random.chance(0.5)) application.readLater(settled);
  });
  // What a server has lost shows only to calls that come when it is back.
  world.rollbacks$.subscribe((away) => {
    for (const delay of [300, 900, 3_000]) application.readLater(away + delay);
  });
  repeat(scenario.locks.count, (process) =>
    application.useLock(process, random.pick([5, 100, 2_000])),
  );
  repeat(scenario.faults.count, (process) =>
    inject(world, random.pick(scenario.faults.kinds), process),
  );
}

function writeOf(
  { scenario: { keys, uses }, random }: World,
  kind: WriteKind,
): [WriteKind, string[]] {
  if (kind === 'clear') return [kind, []];
  if (kind === 'set') return [kind, [random.pick(keys)]];
  if (kind === 'evictCalls') return [kind, [random.pick(leadingOf(random.pick(keys)))]];
  if (kind !== 'evictTags') return [kind, random.some(keys, random.between(1, 2))];
  const tags = [
    ...(uses.tags ? keys.slice(0, 2).map(groupOf) : []),
    ...(uses.resultTags ? RESULT_TAGS : []),
    ...(uses.cacheTag ? LOAD_TAGS : []),
    ...(uses.secondPolicy === 'tag' ? [EXTRA_TAG] : []),
  ];
  return tags.length > 0 ? [kind, [random.pick(tags)]] : ['evict', [random.pick(keys)]];
}

/** When all trouble is over, the fleet caches again: one process loads a key, and another has it. */
async function checkRecovery(world: World, application: Application, writes: Writes) {
  const { fleet, random, scenario } = world;
  const alive = fleet.processes.filter(({ isDead, store }) => !isDead && !store.transport.isClosed);
  if (alive.length === 0) return;
  world.isHealed = true;
  const [loader, reader] = [random.pick(alive), random.pick(alive)];
  const key = random.pick(scenario.keys);
  // By then no breaker is open, no pass marker or pause is left, and no lease of a dead process.
  await loader.runtime.sleep(2 * scenario.loads.time + 10_000);
  const faultsEndAt = world.faultsEndAt;
  await writes.write(loader, 'evict', [key], 'direct');
  const [loaded] = await application.call(loader, 'get', [key]);
  await reader.runtime.sleep(1);
  const [read] = await application.call(reader, 'get', [key]);
  if (world.faultsEndAt !== faultsEndAt) return;
  const isShared =
    loaded?.type === 'row' && read?.type === 'row' && loaded.row.source === read.row.source;
  const detail = () => `${reader.name} did not get the value of ${key} that ${loader.name} loaded.`;
  world.applied.add('recovers by itself');
  world.check('recovers by itself', isShared, detail);
}
