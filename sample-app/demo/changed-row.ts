import { setTimeout as sleep } from 'node:timers/promises';
import { Crowd } from '../live/crowd.js';
import { Outsider } from '../live/outsider.js';
import { CHANGED_ID, CHANGED_ROW } from '../live/scenarios.js';
import { type Staleness, stalenessOf, type Visit } from '../live/visits.js';
import type { AppSettings } from '../settings.js';
import type { Fleet } from './fleet.js';

const ASK_EVERY_MS = 10;
const WATCH_MS = { least: 1_000, most: 30_000 };

/** What one variant served. The prices are in cents. */
export interface Served extends Staleness {
  name: string;
  before: number;
  after: number;
  asked: number;
}

/** Another program changes a cached price, while every process is asked for it again and again. */
export async function changedRow(fleet: Fleet, settings: AppSettings): Promise<Served[]> {
  const outsider = await Outsider.start(settings);
  const crowd = new Crowd();
  const ask = (): Promise<Visit[][]> =>
    Promise.all(
      CHANGED_ROW.variants.map(({ path }) => {
        const urls = fleet.urls(Array<string>(fleet.size).fill(path(CHANGED_ID)));
        return Promise.all(urls.map((url) => crowd.visit(url)));
      }),
    );
  try {
    const before = await ask();
    const change = await outsider.raisePrice(CHANGED_ID);
    const rounds: Visit[][][] = [];
    for (let ms = 0, isSeen = false; !isSeen || ms < WATCH_MS.least; await sleep(ASK_EVERY_MS)) {
      rounds.push(await ask());
      isSeen = rounds.at(-1)!.some((visits) => visits.every((it) => price(it) === change.to));
      ms = performance.now() - change.at;
      if (ms > WATCH_MS.most) throw new Error('The new price was never served.');
    }
    return CHANGED_ROW.variants.map(({ name }, index) => {
      const visits = rounds.flatMap((round) => round[index]!);
      const prices = { before: price(before[index]![0]!), after: price(visits.at(-1)!) };
      return { name, ...prices, asked: visits.length, ...stalenessOf(visits, change) };
    });
  } finally {
    crowd.leave();
  }
}

function price(visit: Visit): number {
  if (visit.outcome === 'answered') return stalenessOf([visit]).price!;
  throw new Error(`A request for product ${CHANGED_ID} was not answered: ${JSON.stringify(visit)}`);
}
