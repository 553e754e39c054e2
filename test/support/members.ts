// A fleet of child processes, each of which runs member.ts.
import { beforeAll } from '@jest/globals';
import type { CacheGuardOptions } from 'nestjs-cache-guard';
import { ENDLESS_LEASE, PATIENT, uniqueNamespace } from './app.js';
import { times, until } from './async.js';
import { onCleanUp } from './cleanup.js';
import { startWorker, type Worker } from './fleet.js';
import type { Commands } from './member.js';
import { server, startCache, useRedis } from './stores.js';

export type Member = Worker<Commands>;
type Stats = ReturnType<Commands['stats']>;
type Count = { [Name in keyof Stats]-?: Stats[Name] extends number ? Name : never }[keyof Stats];

/** The processes of this test file, after `useFleet`, and the first three by name. */
export let fleet: Member[];
export let a: Member, b: Member, c: Member;

export const startMember = () => startWorker<Commands>(new URL('member.ts', import.meta.url));

export function useFleet(size: number) {
  useRedis();
  beforeAll(async () => {
    fleet = await times(size, startMember);
    [a, b, c] = fleet as [Member, Member, Member];
  });
}

export function fleetOptions(options: Partial<CacheGuardOptions> = {}) {
  return {
    ...PATIENT,
    redis: server.url,
    namespace: uniqueNamespace(),
    ...options,
    defaults: { ttl: '1h', ...options.defaults },
  };
}

export function each<T>(
  members: Member[],
  command: (call: Member['call'], index: number) => Promise<T>,
) {
  return Promise.all(members.map(({ call }, index) => command(call, index)));
}

/** Starts an app in each member, until the test ends. */
export async function boot(members: Member[], options: CacheGuardOptions, clockOff = 0) {
  onCleanUp(() => {
    for (const member of members) member.thaw();
    return Promise.all(members.map(({ call, exited }) => Promise.race([call.close(), exited])));
  });
  await each(members, (call) => call.boot(options, clockOff));
}

/** Starts an app in every member, and one in this process to evict and look with. */
export async function bootFleet(given: Partial<CacheGuardOptions> = {}) {
  const options = fleetOptions({ ...ENDLESS_LEASE, ...given });
  await boot(fleet, options);
  await setRow('row');
  return { options, cache: (await startCache(options)).cache };
}

export const setRow = (row: string | null) => each(fleet, (call) => call.setRow(row));

export async function total(members: Member[], count: Count) {
  const stats = await each(members, (call) => call.stats());
  return stats.reduce((sum, one) => sum + one[count], 0);
}

export function reaches(members: Member[], count: Count, least: number) {
  return until(async () => (await total(members, count)) >= least);
}

/** Every query that the fleet has begun, in order. */
export async function queries() {
  const all = await each(fleet, (call) => call.queries());
  return all.flat().sort((one, other) => one.began - other.began);
}

export const begun = (count: number) => until(async () => (await queries()).length >= count);
export const order = async () => (await queries()).map(({ key }) => key);

/** The most queries that ran at one time. */
export async function peak() {
  const all = await queries();
  const runningAt = (time: number) =>
    all.filter(({ began, ended }) => began <= time && time < ended);
  return Math.max(...all.map(({ began }) => runningAt(began).length));
}

/** Starts a read whose load has read the row and stands still. */
export async function beginLoad(member: Member, key: string) {
  const before = await total([member], 'loads');
  await member.call.holdLoads();
  const answer = member.call.read(key);
  answer.catch(() => {});
  await reaches([member], 'loads', before + 1);
  return { answer };
}

export const loadLockOf = ({ namespace }: { namespace: string }, key: string) =>
  `${namespace}:{${key}}:load`;

/** Resolves when another process has found the lock busy, and left its mark beside it. */
export function isAwaited(lock: string) {
  if (lock.endsWith(':lock')) return until(() => server.admin.exists(`${lock}-queue`));
  const running = lock.replace(/load$/, 'running');
  return until(async () => (await server.admin.get(running))?.includes('+'));
}
