import { evictAfter } from '../../lib/validity/write.js';
import { EvictionSet } from '../../lib/validity/eviction-set.js';
import type { Application } from './application.js';
import { checkWrite } from './checks/index.js';
import { DatabaseError, RESULT_TAGS, rowOf } from './database.js';
import { inject } from './faults.js';
import type { Process } from './harness/process.js';
import { NEVER, type WriteRecord } from './history.js';
import type { WriteKind, WriteStyle } from './scenario.js';
import type { World } from './world.js';

export const KEY_PREFIX = 'one';
/** Another process evicts for a writer that has died within the lease and this. */
const TAKEOVER = 1_000;

export function beginWrite(
  world: World,
  process: Process,
  kind: WriteKind,
  names: string[],
  hasIntent = false,
) {
  const asked = world.stamp();
  const times = { asked, began: hasIntent ? NEVER : asked, ended: NEVER, delivered: NEVER };
  const write: WriteRecord = { process, kind, names, hasIntent, ...times, isOwed: false };
  world.history.writes.push(write);
  world.log?.(
    `${process.name} begins ${kind} ${names.join()}${hasIntent ? ' with an intent' : ''}`,
  );
  return write;
}

export function endWrite(world: World, write: WriteRecord, hasFailed: boolean) {
  const { process, kind, names } = write;
  write.ended = world.stamp();
  // If a server went back while it ran, it is owed already.
  write.isOwed ||= hasFailed;
  if (!write.isOwed) write.delivered = write.ended;
  world.log?.(`${process.name} ${kind} ${names.join()} has ${hasFailed ? 'failed' : 'ended'}`);
}

/** The application's writes: each changes the database, and has the cache told in some way. */
export class Writes {
  /** Those that committed while their intent stood. */
  private readonly covered: WriteRecord[] = [];

  constructor(
    private readonly world: World,
    private readonly application: Application,
  ) {
    world.deaths$.subscribe((process) => this.expectTakeover(process));
  }

  /** Never rejects. */
  async write(process: Process, kind: WriteKind, names: string[], style: WriteStyle) {
    const { world } = this;
    const hasIntent = style !== 'direct' && kind !== 'set' && kind !== 'clear';
    const write = beginWrite(world, process, kind, names, hasIntent);
    const [result] = await Promise.allSettled([
      hasIntent ? this.around(write, style) : this.direct(write),
    ]);
    // A transaction only logs that its eviction has failed.
    endWrite(world, write, result.status === 'rejected' || (hasIntent && process.mayOweEvictions));
    checkWrite(world, write, result);
  }

  private direct(write: WriteRecord) {
    const { process, kind, names } = write;
    const { invalidator, operations } = process.core;
    if (kind === 'clear') return invalidator.now((all) => (all.clearsAll = true));
    if (kind !== 'set') return invalidator.now((all) => all.addAll(this.evictionsOf(write)));

    const { history, random } = this.world;
    const [index, resultTag] = [history.sources.length, random.pick(RESULT_TAGS)];
    const source = { index, key: names[0]!, gives: 'row', resultTag, write } as const;
    history.sources.push(source);
    const address = this.application.addressOf(process, source.key);
    return operations.set(address, rowOf(source, address.target.policy.version));
  }

  private async around(write: WriteRecord, style: WriteStyle) {
    const { process, kind, names } = write;
    const { invalidator } = process.core;
    const isNamedInside =
      (kind === 'evict' || kind === 'evictTags') && this.world.random.chance(0.4);
    const work = async () => {
      if (isNamedInside) evictAfter(kind === 'evict' ? { key: names } : { tags: names });
      await this.commit(write);
    };
    const evictions = isNamedInside ? new EvictionSet() : this.evictionsOf(write);
    const method = () =>
      invalidator.around(
        'write',
        async (own) => (await own.add(evictions), work()),
        () => {},
      );
    try {
      await (style === 'method' ? method() : invalidator.around('transaction', method));
    } catch (error) {
      if (!(error instanceof DatabaseError)) throw error;
    }
  }

  private async commit(write: WriteRecord) {
    const { world } = this;
    const { random, scenario } = world;
    const { process } = write;
    // `evictAfter` does not wait for its intent. The longest outlasts a lease.
    await process.runtime.sleep(world.trips(2) + random.pick([1, 1, 100, 2_000]));
    write.began = world.stamp();
    world.log?.(`${process.name} commits ${write.kind} ${write.names.join()}`);
    if (world.faultsEndAt < write.asked.time && world.isSoundSince(process, write.asked.time)) {
      this.covered.push(write);
    }
    if (random.chance(scenario.writes.dying)) this.die(process);
    await process.runtime.sleep(random.between(1, world.trips(1)));
    if (random.chance(scenario.writes.throwing)) throw new DatabaseError();
  }

  /** About when it evicts, or else when that has failed on the shards that have no intents. */
  private die(process: Process) {
    const { world } = this;
    const { fleet, random, scenario } = world;
    let delay = random.between(0, world.trips(1));
    if (scenario.network.shards > 1 && random.chance(0.5)) {
      delay = process.settings.redisTimeout + world.trips(3);
      world.troubleUntil(process, Infinity);
      for (let shard = 1; shard < scenario.network.shards; shard++)
        process.cutOff(2 * delay, shard);
      world.faultsEndAt = Math.max(world.faultsEndAt, world.now + delay);
    }
    fleet.scheduler.at(world.now + delay, () => inject(world, 'kill', process));
  }

  /** The rest of the fleet must evict for it, if nothing else goes wrong meanwhile. */
  private expectTakeover(dead: Process) {
    const { world } = this;
    const { fleet, scenario } = world;
    const isLeft = ({ process, delivered }: WriteRecord) => process === dead && delivered === NEVER;
    const left = this.covered.filter(isLeft);
    const others = fleet.processes.filter((process) => process !== dead);
    if (left.length === 0 || others.length === 0 || scenario.network.lostNotices > 0) return;

    const { now: diedAt } = world;
    const due = diedAt + scenario.module.lock.lease + TAKEOVER + world.trips(3);
    world.lastPlanned = Math.max(world.lastPlanned, due);
    fleet.scheduler.at(due, () => {
      if (world.faultsEndAt > diedAt) return;
      for (const write of left) {
        if (!others.every((process) => world.isSoundSince(process, write.asked.time))) continue;
        write.delivered = world.stamp();
        world.applied.add("a dead writer's eviction is carried out");
        world.log?.(`${write.kind} ${write.names.join()} of ${dead.name} is due`);
        for (const delay of [1, 250]) this.application.readLater(delay);
      }
    });
  }

  private evictionsOf({ kind, names }: WriteRecord) {
    const evictions = new EvictionSet();
    if (kind === 'evictTags') return evictions.addTags(names);
    if (kind === 'evict' || kind === 'expire') return evictions.addKeys(kind, names, null);
    // The group is a number in the call, and text here.
    return evictions.addCalls('evict', KEY_PREFIX, names[0]!.split(' ').slice(1), null);
  }
}
