// What the tests' loads read from. Child processes use these too.
import { gate } from './async.js';
import { onCleanUp } from './cleanup.js';

export interface Row {
  id: number;
  price: number;
}

export const range = (from: number, count: number) =>
  Array.from({ length: count }, (_, index) => from + index);
export const sorted = (ids: readonly unknown[]) => (ids as number[]).toSorted((a, b) => a - b);
export const rows = (ids: number[], price = 1) => ids.map((id) => ({ id, price }));

/** Runs `during` for each query once it has read, which is where a test holds it up. */
class Holdable {
  during: (ids: number[]) => unknown = () => {};

  holdNext() {
    const [held, { during }] = [gate(), this];
    this.during = () => ((this.during = during), held.pass());
    onCleanUp(() => held.open());
    return held;
  }
}

/** One value. `load` counts its runs, and gives `answer`, or throws it if it is an error. */
export class Origin<T = unknown> extends Holdable {
  loads = 0;

  constructor(public answer: NoInfer<T> | Error) {
    super();
  }

  readonly load = async (): Promise<T> => {
    const { answer } = this;
    this.loads++;
    await this.during([]);
    if (answer instanceof Error) throw answer;
    return answer;
  };
}

/** A table whose queries a test can count, hold up and fail. */
export class Database extends Holdable {
  readonly prices = new Map(range(1, 5).map((id) => [id, 10]));
  /** If it is set, every id above 0 has a row with this price. */
  price: number | undefined;
  /** The ids of each query, sorted: a method gets them in no particular order. */
  readonly queries: number[][] = [];
  listings = 0;
  running = 0;
  peak = 0;
  /** Makes a query's result of the rows that it found, which are in the opposite order to the ids. */
  after: (found: Row[], ...others: any[]) => any = (found) => found;

  static withEveryId() {
    return Object.assign(new Database(), { price: 1 });
  }

  async select(ids: readonly (number | string)[], ...others: unknown[]) {
    this.queries.push(sorted(ids));
    this.peak = Math.max(this.peak, ++this.running);
    const found = ids.map(Number).flatMap((id) => {
      const price = id > 0 ? (this.price ?? this.prices.get(id)) : undefined;
      return price === undefined ? [] : { id, price };
    });
    try {
      await this.during(ids as number[]);
      return await this.after(found.reverse(), ...others);
    } finally {
      this.running--;
    }
  }

  failWith(error: unknown) {
    this.after = () => Promise.reject(error);
  }

  ids() {
    this.listings++;
    return [...this.prices.keys()];
  }
}
