import { ForbiddenException, NotFoundException } from '@nestjs/common';
import { cacheTag } from '../../lib/validity/sources.js';
import { checkRun, checkRunEnd } from './checks/index.js';
import type { Process } from './harness/process.js';
import { type CallRecord, type Load, NEVER, type Row, type RunRecord } from './history.js';
import type { Source } from './history.js';
import type { World } from './world.js';

export const RESULT_TAGS = ['owner-a', 'owner-b'];
export const LOAD_TAGS = ['read-a', 'read-b'];
export const DEFAULT_LOAD_TIMEOUT = 30_000;
const MAX_DEPTH = 2;

export class DatabaseError extends Error {}

/** The body of every cached method. Each row says which load made it. */
export class Database {
  constructor(
    private readonly world: World,
    private readonly callNested: (process: Process, keys: string[], parent: RunRecord) => unknown,
  ) {}

  /** Resolves to a row or `null` for each call. */
  async load(method: string, calls: CallRecord[]) {
    const { world } = this;
    const { process } = calls[0]!;
    const timeout = world.scenario.policy.loadTimeout ?? DEFAULT_LOAD_TIMEOUT;
    const turn = process.core.origin.enclosing()!;
    const whole = world.history.runs.find((run) => run.turn === turn);
    const [began, timesOutAt] = [world.stamp(), whole?.timesOutAt ?? world.now + timeout];
    const run: RunRecord = {
      process,
      method,
      calls,
      turn,
      began,
      timesOutAt,
      reads: [],
      tags: [],
      ended: NEVER,
      hasFailed: false,
    };
    const isForbidden = this.happens('forbidden');
    const loads = calls.map((call) => this.record(run, call, isForbidden));
    world.history.runs.push(run);
    const names = world.log && loads.map(({ index, call }) => `#${index} for ${call.id}`).join();
    world.log?.(`${process.name} loads ${names}`);
    checkRun(world, run, loads);

    try {
      await this.work(run, timeout);
    } catch (error) {
      run.hasFailed = true;
      throw error;
    } finally {
      run.ended = world.stamp();
      world.log?.(`${process.name} ${run.hasFailed ? 'fails' : 'has loaded'} ${names}`);
      checkRunEnd(world, run);
    }
    const [first] = loads as [Load];
    if (isForbidden) throw new ForbiddenException();
    if (first.gives === 'empty' && first.call.kind !== 'batch' && world.random.chance(0.5)) {
      throw new NotFoundException();
    }
    return loads.map((load) => (load.gives === 'empty' ? null : rowOf(load, load.call.version)));
  }

  private async work(run: RunRecord, timeout: number) {
    const { random, scenario } = this.world;
    const { process, calls } = run;
    const { time } = scenario.loads;
    const usual = this.world.isHealed ? 1 : random.between(Math.ceil(time / 2), time);
    const duration = this.happens('hanging') ? timeout + usual : usual;

    // A row refers to the next one. So keys form no cycle, but two batches can need each other's.
    const next = scenario.keys.filter((_, at) => calls.some(({ key }) => key === `k${at - 1}`));
    if (next.length > 0 && depthOf(run) < MAX_DEPTH && this.happens('nested')) {
      if (random.chance(0.5)) await process.runtime.sleep(usual / 2);
      await this.callNested(process, next, run);
    }
    await process.runtime.sleep(duration);
    if (scenario.uses.cacheTag) run.tags.push(random.pick(LOAD_TAGS));
    cacheTag(run.tags);
    if (calls[0]!.kind !== 'batch') calls[0]!.signal?.throwIfAborted();
    if (this.happens('failing')) throw new DatabaseError();
  }

  private record(run: RunRecord, call: CallRecord, isForbidden: boolean) {
    const { history, random } = this.world;
    const isEmpty = isUnknownId(call.key) || this.happens('empty');
    const row = this.happens('unstored') ? 'unstored' : 'row';
    const gives = isForbidden ? 'forbidden' : isEmpty ? 'empty' : row;
    const [index, resultTag] = [history.sources.length, random.pick(RESULT_TAGS)];
    const load: Load = { index, key: call.key, gives, resultTag, run, call };
    history.sources.push(load);
    history.loads.push(load);
    return load;
  }

  private happens(what: Exclude<keyof World['scenario']['loads'], 'time'>) {
    return !this.world.isHealed && this.world.random.chance(this.world.scenario.loads[what]);
  }
}

/** Such a key has no row, and `knownIds` does not list it. */
export function isUnknownId(key: string) {
  return key.startsWith('u');
}

export function rowOf({ key, index, resultTag, gives }: Source, version: string | undefined): Row {
  const isStored = gives === 'row';
  return {
    key,
    source: index,
    version,
    resultTag,
    isStored,
    madeAt: new Date(0),
    readers: new Set(),
  };
}

function depthOf({ calls: [first] }: RunRecord): number {
  return first!.parent ? 1 + depthOf(first!.parent) : 0;
}
