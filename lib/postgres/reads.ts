import type { Policy } from '../options/policy.js';
import type { Meter } from '../telemetry/meter.js';
import type { Sources } from '../validity/sources.js';
import { Catalog, type CatalogParts } from './catalog.js';
import { CATALOG } from './names.js';
import { loadParser } from './parser.js';
import type { Parts } from './writes.js';

const KEEP_STAMP_FOR = 3_600_000;

/** What an application's followed loads share. */
export class Reads {
  /** For a method whose key was found to leave out an input: which calls must run uncached. */
  readonly bypasses = new WeakMap<
    Policy,
    (args: readonly unknown[]) => 'session' | 'argument' | undefined
  >();
  readonly meters = new WeakMap<Policy, Meter>();
  private latest: Catalog | undefined;

  constructor(readonly parts: CatalogParts & Parts) {}

  /** The catalog that a load may rely on. */
  async catalogFor(sources: Sources): Promise<Catalog> {
    const [stamp] = await Promise.all([
      this.parts.validity.stampOf(CATALOG, KEEP_STAMP_FOR),
      loadParser(),
    ]);
    // Its answers may then be out of date, so the result must not last.
    if (stamp === undefined) sources.degrade();
    const { latest } = this;
    if (latest && !latest.isOld && (stamp === undefined || stamp === latest.stamp)) return latest;
    return (this.latest = new Catalog(stamp, this.parts));
  }
}
