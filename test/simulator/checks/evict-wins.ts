import { isNamed, lateTagsOf } from '../history.js';
import type { Answer, CallRecord, Source, WriteRecord } from '../history.js';
import type { World } from '../world.js';
import { checkAge } from './ages.js';

/** Judges where a value came from. An empty one names no load, so any that gave none will do. */
export function checkSource(world: World, call: CallRecord, answer: Answer) {
  const { history } = world;
  const sources =
    answer.type === 'row'
      ? [history.sources[answer.row.source]!]
      : history.loadsOf(call.key).filter(({ gives }) => gives === 'empty');
  const got = () => `${call.id} got ${sources.map(({ index }) => `#${index}`).join(' or ')}`;
  world.check('an answer has a source', sources.length > 0, () => `${call.id} got nothing.`);

  if (call.kind === 'reload') {
    const isNew = sources.some(({ run }) => !run || run.began.order > call.began.order);
    world.check('a reload loads', isNew, () => `${got()}, whose load began before it.`);
  }
  const isStale = servesStale(world, call);
  const earlier = history.writes.filter((write) => isInForce(world, write, call));
  const overrulerOf = (source: Source) =>
    earlier.find((write) => overrules(world, write, source, call, isStale));
  if (earlier.length > 0) {
    const holds = sources.some((source) => !overrulerOf(source));
    world.check('evict wins', holds, () => {
      const { kind, process, began } = overrulerOf(sources[0]!)!;
      return `${got()}, from before the ${kind} that ${process.name} began at ${began.time}.`;
    });
  }
  checkReads(world, call, sources, got);
  checkStaleAfterWait(world, call, sources);
  checkAge(world, call, sources, { isStale, earlier, got });
}

/** Judges a value by what the cached calls in its load got, at any depth. */
function checkReads(world: World, call: CallRecord, sources: Source[], got: () => string) {
  if (!sources.some(({ run }) => run?.reads[0])) return;
  // An eviction that has not reached the server is unknown to the process that made the inner call.
  const earlier = world.history.writes.filter(
    (write) => write.delivered.order < call.began.order && isInForce(world, write, call),
  );
  if (earlier.length === 0) return;
  const overrulerOf = (source: Source) =>
    earlier.find((write) => overrulesRead(world, write, source));
  world.check('an inner eviction wins', !sources.every(overrulerOf), () => {
    const { kind, process, began } = overrulerOf(sources[0]!)!;
    return `${got()}, built from what is older than the ${kind} that ${process.name} began at ${began.time}.`;
  });
}

function overrulesRead(world: World, write: WriteRecord, { run }: Source): boolean {
  return (run?.reads ?? []).some((read) => {
    if (read.ended.order < write.began.order && isNamed(write, read.key, read.tags)) return true;
    // What stood in for the server in an outage is a degraded answer, and has the limit of one.
    if (read.answer?.type !== 'row' || read.mayBeFromOutage) return false;
    const inner = world.history.sources[read.answer.row.source]!;
    return (
      overrules(world, write, inner, read, servesStale(world, read)) ||
      overrulesRead(world, write, inner)
    );
  });
}

/** An expired value that stands in for an error must not have been evicted during the wait. */
function checkStaleAfterWait(world: World, call: CallRecord, sources: Source[]) {
  if (world.isFaulty || call.kind !== 'get') return;
  const meanwhile = world.history.writes.filter(
    ({ kind, began, ended }) =>
      kind === 'evict' && began.order > call.began.order && ended.time < world.now - world.trips(3),
  );
  // What had loaded before the call began is not the result of a load that the call waited for.
  const isEvicted = (source: Source) =>
    source.run !== undefined &&
    source.run.ended.time < call.began.time - world.trips(4) &&
    meanwhile.some(({ names }) => names.includes(call.key));
  if (meanwhile.length === 0) return;
  const detail = () => `${call.id} got an expired value that was evicted while it waited.`;
  world.check('no evicted value after a wait', !sources.every(isEvicted), detail);
}

/** Under `mutex` an expired value stands in for an error, and an event must say so. */
function servesStale({ scenario: { policy }, history }: World, call: CallRecord) {
  if (policy.strategy === 'logical-expire') return true;
  const mayServe = policy.staleIfError || policy.softTimeout;
  return Boolean(mayServe) && history.eventsOf(call).some(({ type }) => type === 'stale');
}

/** Whether the call began after the write, and after the lag that its policy allows. */
function isInForce(world: World, write: WriteRecord, call: CallRecord) {
  // In its own process a write has no lag, and counts even if it has failed.
  if (write.process === call.process) return write.ended.order < call.began.order;
  if (write.delivered.order > call.began.order) return false;

  const { policy, network } = world.scenario;
  const { memoryTtl = 0, outageTtl = 0 } = policy;
  const isHeard = network.hasNotices && !world.isFaulty;
  const inMemory = isHeard ? Math.min(memoryTtl, network.latency + 1) : memoryTtl;
  const age = call.began.time - write.delivered.time;
  if (age < inMemory) return false;
  return age >= outageTtl || world.isSoundSince(call.process, call.began.time);
}

function overrules(
  { scenario }: World,
  write: WriteRecord,
  source: Source,
  call: CallRecord,
  isStale: boolean,
) {
  // A `set` that had not ended may reach the server after the write.
  const madeAt = source.run?.began ?? source.write!.ended;
  if (madeAt.order > write.began.order) return false;
  const { kind } = write;
  if (kind === 'refresh') return false;
  if (!isNamed(write, call.key, [...call.tags, ...lateTagsOf(scenario, source)])) return false;
  // `expire` leaves a stale value, but only one that was stored in time.
  const wasStored = !source.run || source.run.ended.order < write.delivered.order;
  return !(kind === 'expire' && isStale && wasStored);
}
