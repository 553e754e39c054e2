import { ForbiddenException } from '@nestjs/common';
import { isNamed, lateTagsOf } from '../history.js';
import type { CallRecord, Load, Source, WriteRecord } from '../history.js';
import type { World } from '../world.js';

interface Facts {
  /** Whether the call may have been given an expired value. */
  readonly isStale: boolean;
  /** The writes that are in force for the call. */
  readonly earlier: readonly WriteRecord[];
  got(): string;
}

/** Judges the age of a value by each limit on its life. */
export function checkAge(world: World, call: CallRecord, sources: Source[], facts: Facts) {
  const { isStale, earlier, got } = facts;
  const check = (rule: string, limitOf: (source: Source) => number) => {
    const limit = Math.max(...sources.map(limitOf));
    if (limit === Infinity) return;
    world.check(rule, call.began.time <= limit, () => `${got()}, which was of use until ${limit}.`);
  };
  const graceOf = ({ gives }: Source) =>
    isStale && gives === 'row' ? world.scenario.policy.staleTtl : 0;

  check('values expire', (source) => ownExpiry(world, source) + graceOf(source));
  check(
    'an entry expires with those it read',
    (source) => readExpiry(world, source) + graceOf(source),
  );
  // What a process holds in an outage stays for `staleTtl`, as no server ends it sooner.
  if (isStale && !world.isSoundSince(call.process, call.began.time)) return;
  const { settleTime } = world.scenario.module;
  check('a degraded answer is not kept', (source) =>
    isDegraded(world, source) ? storedBy(world, source) + (isStale ? settleTime : 0) : Infinity,
  );
  if (isStale) return;
  check('a lagging replica heals', (source) => settledBy(world, source, earlier));
}

/** An entry's life begins when its names have their stamps, and a fault can delay that. */
function storedBy(world: World, { run, write }: Source) {
  return Math.max((run ?? write!).ended.time, world.faultsEndAt) + world.trips(3);
}

/** Whatever has expired of what a load read, its entry is fresh for as long as the load took. */
function soonestExpiry(world: World, source: Source) {
  const { run } = source;
  return storedBy(world, source) + (run ? run.ended.time - run.began.time : 0);
}

function ownExpiry(world: World, source: Source) {
  const { run, write, gives } = source;
  const { policy, uses } = world.scenario;
  if (gives === 'unstored') return storedBy(world, source);
  const hasLateNames = uses.resultTags || uses.cacheTag || run?.reads[0];
  const start = hasLateNames
    ? storedBy(world, source)
    : (run ?? write!).ended.time + world.trips(3);
  return start + (gives === 'empty' ? policy.ttl : (policy.renew?.maxAge ?? policy.ttl));
}

/** A result that is not stored passes on only the expiry of what it read. */
function readExpiry(world: World, source: Source): number {
  const limits = innerOf(world, source).map((inner) =>
    Math.min(inner.gives === 'row' ? ownExpiry(world, inner) : Infinity, readExpiry(world, inner)),
  );
  return Math.max(soonestExpiry(world, source), Math.min(...limits));
}

/** Whether its load went on after a failure, or with a fallback or an expired value. */
function isDegraded(world: World, { run }: Source): boolean {
  return (run?.reads ?? []).some(({ answer, began }) => {
    if (answer && 'error' in answer) return !(answer.error instanceof ForbiddenException);
    if (answer?.type !== 'row') return false;
    const inner = world.history.sources[answer.row.source]!;
    return (
      (inner.gives === 'row' && began.time > ownExpiry(world, inner)) || isDegraded(world, inner)
    );
  });
}

/** When a value stops being fresh, if it or one that it read is from before a write reached the replica. */
function settledBy(world: World, source: Source, writes: readonly WriteRecord[]): number {
  const { scenario, history } = world;
  const { run, key } = source;
  // Only the ledger knows of the eviction.
  const isForgotten = Math.max(world.forgotAt, world.restartedAt) > -Infinity;
  if (!run || isForgotten || history.writes.some(({ kind }) => kind === 'clear')) return Infinity;
  const tags = [...(source as Load).call.tags, ...lateTagsOf(scenario, source)];
  const isBehind = writes.some(
    (write) =>
      write.kind !== 'refresh' &&
      write.delivered.time < Infinity &&
      write.began.order < run.began.order &&
      run.began.time < write.began.time + scenario.replicaLag &&
      isNamed(write, key, tags),
  );
  const own = isBehind ? storedBy(world, source) + scenario.module.settleTime : Infinity;
  const inner = innerOf(world, source).filter(({ gives }) => gives === 'row');
  const limits = inner.map((each) => settledBy(world, each, writes));
  return Math.min(own, Math.max(soonestExpiry(world, source), Math.min(...limits)));
}

function innerOf({ history }: World, { run }: Source) {
  return (run?.reads ?? []).flatMap(({ answer }) =>
    answer?.type === 'row' ? [history.sources[answer.row.source]!] : [],
  );
}
