import { NotFoundException } from '@nestjs/common';
import type { Address } from '../../lib/core/operations.js';
import type { Target } from '../../lib/read/call.js';
import { checkAnswer, checkLock, checkLockEnd } from './checks/index.js';
import { Database } from './database.js';
import type { MethodOptions, Process } from './harness/process.js';
import { groupOf, leadingOf, NEVER } from './history.js';
import type { Answer, CallRecord, LockRecord, Row, RunRecord } from './history.js';
import type { World } from './world.js';
import { beginWrite, endWrite, KEY_PREFIX } from './writes.js';

export const EXTRA_TAG = 'extra';

/** An id is a key and the number of its call, so that a load knows whose arguments it got. */
const keyOf = (id: string) => id.split('@')[0]!;

class Fallback {
  constructor(readonly error: unknown) {}
}

/** The code that each process runs. It records what it does and gets, and has that checked. */
export class Application {
  private readonly database: Database;
  private readonly targets = new Map<string, Target>();

  constructor(private readonly world: World) {
    this.database = new Database(world, (process, keys, parent) =>
      world.random.chance(world.scenario.calls.batched)
        ? this.call(process, 'batch', keys, parent)
        : Promise.all(keys.map((key) => this.call(process, 'get', [key], parent))),
    );
  }

  /** Never rejects. */
  async call(process: Process, kind: CallRecord['kind'], keys: string[], parent?: RunRecord) {
    const { world } = this;
    const isSecond = this.takesSecondPolicy();
    const calls = keys.map((key) => this.record(process, kind, key, isSecond, parent));
    const ids = calls.map(({ id }) => id);
    const target = this.targetOf(process, kind === 'batch', isSecond);
    const mayAbort = !parent && !this.world.isHealed;
    if (mayAbort && world.random.chance(world.scenario.calls.aborted)) this.abortLater(calls);
    world.log?.(`${process.name} calls ${target.meter.method} (${kind}) ${ids.join()}`);

    let answers: Answer[];
    try {
      answers = (await this.ask(process, kind, target, ids)).map(answerOf);
    } catch (error) {
      answers = ids.map(() =>
        error instanceof NotFoundException ? EMPTY : { type: 'error', error },
      );
    }
    calls.forEach((call, index) => {
      [call.ended, call.answer] = [world.stamp(), answers[index]];
      call.mayBeFromOutage =
        Boolean(world.scenario.policy.outageTtl) && !world.isSoundSince(process, call.began.time);
      world.log?.(`${process.name} ${call.id} gets ${describe(answers[index]!)}`);
      checkAnswer(world, call, answers[index]!, calls);
    });
    return answers;
  }

  /** Has some process read some key, or every key in an audited scenario. */
  readLater(delay: number) {
    const { world } = this;
    const { fleet, random, scenario } = world;
    const process = random.pick(fleet.processes);
    const keys = scenario.isAudited ? scenario.keys : [random.pick(scenario.keys)];
    const read = () => keys.forEach((key) => void this.call(process, 'get', [key]));
    world.lastPlanned = Math.max(world.lastPlanned, world.now + delay);
    fleet.scheduler.at(world.now + delay, read, process.runtime);
  }

  /** The address of a key's entry, under either policy. */
  addressOf(process: Process, key: string): Address {
    return this.addressIn(this.targetOf(process, false, this.takesSecondPolicy()), key);
  }

  /** Never rejects. */
  async useLock(process: Process, duration: number) {
    const { world } = this;
    const use: LockRecord = { process, asked: world.stamp(), began: NEVER, ended: NEVER };
    world.history.locks.push(use);
    const work = async ({ signal }: { signal: AbortSignal }) => {
      [use.began, use.signal] = [world.stamp(), signal];
      world.log?.(`${process.name} has the lock`);
      checkLock(world, use);
      await process.locks.withLock('job', () => process.runtime.sleep(duration));
      use.ended = world.stamp();
      world.log?.(`${process.name} leaves the lock`);
    };
    const [result] = await Promise.allSettled([process.locks.withLock('job', work)]);
    if (use.ended === NEVER) use.ended = world.stamp();
    checkLockEnd(world, use, result);
  }

  private async ask(process: Process, kind: CallRecord['kind'], target: Target, ids: string[]) {
    if (kind === 'batch') {
      const found = await process.getMany(target, ids);
      return ids.map((id) => found.get(id));
    }
    const address = this.addressIn(target, ids[0]!);
    if (kind === 'get') return [await process.get(target, [...address.args])];
    const write = beginWrite(this.world, process, 'refresh', [keyOf(ids[0]!)]);
    try {
      return [await process.core.operations.refresh(address)];
    } finally {
      endWrite(this.world, write, process.mayOweEvictions);
    }
  }

  private addressIn(target: Target, id: string): Address {
    const group = Number(groupOf(keyOf(id)).at(-1));
    const args = this.world.scenario.uses.leading ? [group, id] : [id];
    return { owner: target.meter.method, target, self: undefined, args };
  }

  private record(
    process: Process,
    kind: CallRecord['kind'],
    key: string,
    isSecond: boolean,
    parent: RunRecord | undefined,
  ) {
    const { calls } = this.world.history;
    const [id, began] = [`${key}@${calls.length}`, this.world.stamp()];
    const version = this.versionOf(isSecond);
    const tags = [
      ...this.tagsOf(key, isSecond),
      ...(this.world.scenario.uses.leading ? leadingOf(key) : []),
    ];
    const call: CallRecord = { id, process, key, kind, version, tags, parent, began, ended: NEVER };
    calls.push(call);
    parent?.reads.push(call);
    return call;
  }

  private abortLater(calls: CallRecord[]) {
    const { world } = this;
    const controller = new AbortController();
    for (const call of calls) call.signal = controller.signal;
    const delay = world.random.between(1, world.scenario.loads.time);
    world.lastPlanned = Math.max(world.lastPlanned, world.now + delay);
    calls[0]!.process.runtime.after(delay, () => {
      world.log?.(`${calls[0]!.id} aborts`);
      for (const call of calls) call.abortedAt = world.now;
      controller.abort(new Error('The caller has gone.'));
    });
  }

  private targetOf(process: Process, isBatch: boolean, isSecond: boolean) {
    const method = (isBatch ? 'many' : 'one') + (isSecond ? '2' : '');
    let target = this.targets.get(process.name + method);
    if (target) return target;

    const options = this.optionsOf(isSecond);
    const load = (ids: string[]) => this.database.load(method, ids.map(this.recordOf));
    target = isBatch
      ? process.batchTarget(method, options, async (ids) => {
          return new Map((await load(ids)).map((row, index) => [ids[index], row]));
        })
      : process.target(method, options, async (id) => (await load([id]))[0]);
    if (this.world.scenario.uses.leading) target = { ...target, keyPrefix: KEY_PREFIX };
    this.targets.set(process.name + method, target);
    return target;
  }

  private optionsOf(isSecond: boolean): MethodOptions {
    const { policy, uses, keys } = this.world.scenario;
    return {
      ...policy,
      key: keyOf,
      ttl: (row: Row) => (row.isStored ? policy.ttl : 0),
      emptyTtl: policy.ttl,
      version: this.versionOf(isSecond),
      tags: (...args: string[]) => this.tagsOf(keyOf(args.at(-1)!), isSecond),
      resultTags: uses.resultTags ? (row: Row) => [row.resultTag] : undefined,
      signalOf: (...args: (string | string[])[]) => this.recordOf([args.at(-1)!].flat()[0]!).signal,
      fallback: uses.fallback && ((error: unknown) => new Fallback(error)),
      knownIds: uses.knownIds && { ...uses.knownIds, all: () => keys },
      maxBatch: uses.maxBatch,
    };
  }

  private takesSecondPolicy() {
    const { scenario, random } = this.world;
    return scenario.uses.secondPolicy !== undefined && !this.world.isHealed && random.chance(0.5);
  }

  private versionOf(isSecond: boolean) {
    return isSecond && this.world.scenario.uses.secondPolicy === 'version' ? '2' : undefined;
  }

  private tagsOf(key: string, isSecond: boolean) {
    const { tags, secondPolicy } = this.world.scenario.uses;
    const own = tags ? [groupOf(key)] : [];
    return isSecond && secondPolicy === 'tag' ? [...own, EXTRA_TAG] : own;
  }

  private readonly recordOf = (id: string) => this.world.history.calls[Number(id.split('@')[1])]!;
}

const EMPTY = { type: 'empty' } as const;

function answerOf(value: unknown): Answer {
  if (value instanceof Fallback) return { type: 'fallback', error: value.error };
  return value === null || value === undefined ? EMPTY : { type: 'row', row: value as Row };
}

function describe(answer: Answer) {
  if (answer.type === 'row') return `#${answer.row.source}`;
  return answer.type === 'empty' ? 'nothing' : `${answer.type} ${String(answer.error)}`;
}
