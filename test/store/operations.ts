import fc from 'fast-check';
import { writeIdOf } from '../../lib/values/envelope.serializer.js';
import { ANSWERED, FAILED, TOKEN_PREFIX_LENGTH } from '../../lib/store/load-store.interface.js';
import type { Step, Hold } from '../../lib/store/load-store.interface.js';
import { readAll, type Store } from '../../lib/store/store.interface.js';
import { claimRequest, envelope, evict, LONG, renew, stamp } from './stores.js';

/** One store in the middle of a sequence, and what its replies have told so far. */
export interface Scene {
  readonly store: Store;
  readonly holds: { hold: Hold; process: string }[];
  /** Lets a lease of 1 ms end. */
  lapse(): Promise<void>;
}

/** It is prepared once, and may then be sent twice, as after a broken connection. */
export type Command = () => Promise<unknown>;

export interface Operation {
  prepare(scene: Scene): Command | Promise<Command>;
  toString(): string;
}

function operation<T>(
  name: string,
  weight: number,
  input: fc.Arbitrary<T>,
  prepare: (scene: Scene, input: T) => Command | Promise<Command>,
) {
  const arbitrary = input.map((value): Operation => ({
    prepare: (scene) => prepare(scene, value),
    toString: () => `${name} ${JSON.stringify(value)}`,
  }));
  return { weight, arbitrary };
}

export const IDS = ['a', 'b'];
export const TAGS = ['x', 'y', 'z'];

const oneOf = fc.constantFrom;
const setOf = <T>(member: fc.Arbitrary<T>) => fc.array(member, { minLength: 1, maxLength: 2 });
const id = oneOf('a', 'a', 'a', 'b');
const action = oneOf('evict', 'evict', 'expire', 'expire', 'keep');
const tag = oneOf(...TAGS);
const process = oneOf('p', 'q', 'r', 's');
/** One of the latest holds or positions, counted from the end. */
const recent = fc.nat(3);
const pick = <T>(list: T[], back: number) =>
  list.length ? [list.at(-1 - (back % list.length))!] : [];

const claim = fc.record({
  id,
  process,
  mode: oneOf('lock', 'lock', 'lock', 'look', 'watch', 'refresh', 'unlocked', 'uncounted'),
  hasRead: oneOf(true, true, true, false),
  awaited: fc.array(fc.tuple(recent, fc.boolean()), { maxLength: 2 }),
});

const ENDINGS = {
  write: ({ token }) => ({ action: 'write', text: envelope(token), keepFor: LONG }),
  'write for ever': ({ token }) => ({ action: 'write', text: envelope(token), keepFor: Infinity }),
  'leave the value': ({ token }) => ({ action: 'release', text: envelope(token) }),
  fail: () => ({ action: 'release', text: FAILED }),
  pause: () => ({ action: 'pause', text: FAILED }),
  drop: () => ({ action: 'drop', text: ANSWERED }),
  release: () => ({ action: 'release' }),
  unlock: () => ({ action: 'unlock' }),
} satisfies Record<string, (hold: Hold) => Step>;
const ending = oneOf(...(Object.keys(ENDINGS) as (keyof typeof ENDINGS)[]));

export const LOADS = [
  operation('claim', 10, setOf(claim), async ({ store, holds }, claims) => {
    const texts = await readAll(
      store,
      claims.map(({ id }) => id),
    );
    const requests = claims.map(({ hasRead, awaited, ...request }, index) => {
      const ofKey = holds.filter(({ hold }) => hold.id === request.id);
      return claimRequest({
        ...request,
        seen: hasRead ? writeIdOf(texts[index]) : '',
        awaited: awaited.flatMap(([back, takesValue]) =>
          pick(ofKey, back).map(({ hold }) => [hold.token, takesValue] as const),
        ),
      });
    });
    return async () => {
      const replies = await store.loads.claim(requests);
      replies.forEach((reply, index) => {
        const { process } = requests[index]!;
        if (reply.status === 'won') holds.push({ hold: reply.hold, process });
      });
      return replies;
    };
  }),
  operation('commit', 7, setOf(fc.tuple(recent, ending)), ({ store, holds }, commits) => {
    const requests = commits.flatMap(([back, name]) =>
      pick(holds, back).map((held) => ({ ...held, step: ENDINGS[name](held.hold) })),
    );
    return () => store.loads.commit(requests);
  }),
  operation('release a claim that timed out', 1, recent, ({ store, holds }, back) => {
    const requests = pick(holds, back).map(({ hold: { id, token }, process }) => ({
      hold: { id, token: token.slice(0, TOKEN_PREFIX_LENGTH), base: '' },
      process,
      step: ENDINGS.release(),
    }));
    return () => store.loads.commit(requests);
  }),
  operation('extend an entry', 1, id, async ({ store }, id) => {
    const hold = { id, token: '', base: writeIdOf((await readAll(store, [id]))[0]) };
    const step = { action: 'write', text: envelope(), keepFor: LONG } as const;
    return () => store.loads.commit([{ hold, process: 'p', step }]);
  }),
  operation('renew', 2, setOf(recent), ({ store, holds }, backs) => {
    const own = backs.flatMap((back) => pick(holds, back)).map(({ hold }) => hold);
    return () => renew(store, own, LONG);
  }),
  operation('let a load lapse', 2, recent, ({ store, holds, lapse }, back) => {
    const own = pick(holds, back).map(({ hold }) => hold);
    return () => renew(store, own, 1).finally(lapse);
  }),
  operation('evict', 5, fc.tuple(setOf(id), action), ({ store }, [ids, action]) => {
    return () => evict(store, ids, action);
  }),
  operation('set', 1, fc.tuple(id, oneOf(1, LONG)), ({ store, lapse }, [id, keepFor]) => {
    const write = { text: envelope(), keepFor };
    return () => store.set(id, write).finally(lapse);
  }),
  operation('clear', 1, fc.constant(0), ({ store }) => {
    // Redis leaves the stamps of tags to expire.
    return () => store.evict(TAGS).then(() => store.clear());
  }),
];

export const STAMPS = [
  operation('stamp', 6, fc.tuple(tag, oneOf(1, LONG, Infinity)), (scene, [name, keepFor]) => {
    // A place in a ledger means nothing outside its store, so only what follows from it is compared.
    return async () => {
      const { stamp: text, since, evictedAgo } = await stamp(scene.store, name, keepFor);
      await scene.lapse();
      const loads = scene.holds.map(({ hold: { mark } }) =>
        mark!.epoch === since.epoch ? since.position <= mark!.position : 'another epoch',
      );
      return { stamp: text, loads, isNoted: evictedAgo < Infinity };
    };
  }),
  operation('evict tags', 4, setOf(tag), ({ store }, tags) => {
    return () => store.evict(tags);
  }),
];

const token = oneOf('one', 'two', 'three');

export const LOCKS = [
  operation('lock', 6, fc.tuple(id, token, fc.option(process)), ({ store }, [name, token, by]) => {
    return () => store.lock(name, token, LONG, by ?? undefined);
  }),
  operation('extend', 2, fc.tuple(id, token, oneOf(0, 1, LONG)), ({ store, lapse }, input) => {
    return () => store.extend(...input).finally(lapse);
  }),
  operation(
    'unlock',
    5,
    fc.tuple(id, token),
    ({ store }, input) =>
      () =>
        store.unlock(...input),
  ),
];

const count = oneOf(0, 0, 1, 2, 5);
const demand = fc.record({ process, using: oneOf(0, 0, 1, 2), urgent: count, lazy: count });

export const SLOTS = [
  operation('ask for slots', 8, demand, ({ store }, demand) => {
    return () => store.syncSlots({ ...demand, limit: 4, lease: LONG });
  }),
  operation('ask for slots, and die', 1, demand, ({ store, lapse }, demand) => {
    return () => store.syncSlots({ ...demand, limit: 4, lease: 1 }).finally(lapse);
  }),
];
