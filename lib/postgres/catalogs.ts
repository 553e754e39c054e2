import type { Sources } from '../validity/sources.js';
import type { ValidityFace } from '../validity/validity.interface.js';
import { Catalog } from './catalog.js';
import type { Database } from './database.js';
import { CATALOG } from './names.js';
import type { Outbox } from './outbox.js';

const KEEP_STAMP_FOR = 3_600_000;

/**
 * Keeps the catalog current. Each change of schema evicts `CATALOG`. So a catalog that was read
 * under that name's present stamp is either right, or the load's entry is yet to be evicted.
 */
export class Catalogs {
  private latest: { stamp: string | undefined; catalog: Promise<Catalog> } | undefined;
  private failure: Promise<Catalog> | undefined;

  constructor(
    private readonly validity: ValidityFace,
    private readonly database: Database,
    readonly outbox: Outbox,
  ) {}

  async forLoad(sources: Sources): Promise<Catalog> {
    const stamp = await this.validity.stampOf(CATALOG, KEEP_STAMP_FOR);
    // The catalog may then be out of date, so the result must not last.
    if (stamp === undefined) sources.degrade();
    const { latest } = this;
    const isKnown = latest && (stamp === undefined || stamp === latest.stamp);
    const catalog = isKnown ? latest.catalog : this.read(stamp);
    // While the library's own connection hangs, loads must not wait for each new try.
    return this.failure ?? catalog;
  }

  private read(stamp: string | undefined): Promise<Catalog> {
    const catalog = Catalog.read(this.database, this.outbox);
    this.latest = { stamp, catalog };
    catalog.then(
      () => (this.failure = undefined),
      () => {
        if (this.latest?.catalog === catalog) [this.latest, this.failure] = [undefined, catalog];
      },
    );
    return catalog;
  }
}
