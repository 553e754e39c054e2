import { CacheConfigError, CacheUnavailableError } from '../errors.js';
import { kindOf } from '../flight/entry-builder.js';
import type { FlightParts } from '../flight/parts.js';
import { resultTagsOf } from '../options/policy.js';
import type { Call } from '../read/call.js';
import { nameOfKey } from '../runtime/store-name.js';
import type { Write } from '../store/store.interface.js';
import type { Validity } from '../validity/validity.js';

const UNFOLLOWED =
  '`set` only evicted the entry, as no query shows which rows its value came from. Use ' +
  '`refresh`, or give the method `postgres: false` to rely on its ttl and tags.';

/** Stores a value that no load has made. */
export class Setter {
  constructor(
    private readonly parts: FlightParts,
    private readonly validity: Validity,
  ) {}

  /** Whatever goes wrong, the value that it was to replace does not stay. */
  async set(call: Call, value: unknown): Promise<void> {
    const { store } = this.parts;
    const evict = (): Promise<void> => store.evict([nameOfKey(call.id)]);
    // An envelope's times are on the store's clock, which is known once it is open.
    await store.open();
    if (this.isRefused(call)) return evict();
    const write = await this.prepare(call, value).catch(async (error) => {
      await evict();
      throw error;
    });
    await store.set(call.id, write);
  }

  /** A follower cannot know what the value was made from, and so could never evict it. */
  private isRefused(call: Call): boolean {
    if (this.validity.follower?.requiredName(call.policy) === undefined) return false;
    this.parts.telemetry.error('encode', new CacheConfigError(UNFOLLOWED), call);
    return true;
  }

  private async prepare(call: Call, value: unknown): Promise<Write> {
    const { builder, runtime, telemetry, lease } = this.parts;
    const names = [...new Set([...call.names, ...resultTagsOf(call, value)])];
    const taken = names.length > 0 ? await this.parts.stamps.take(names, lease) : [];
    if (!taken) throw noStamps();
    const stamps = names.map((name, at) => [name, taken[at]!.stamp] as const);
    const facts = { writeId: runtime.randomId(), stamps, loadDuration: 0 };
    const { write, error } = builder.build(call, kindOf(value), value, facts);
    if (error !== undefined) {
      telemetry.error('encode', error, call);
      throw error as unknown;
    }
    if ((await this.parts.stamps.confirm(stamps, write.keepFor)) === 'unreachable')
      throw noStamps();
    return write;
  }
}

function noStamps(): CacheUnavailableError {
  return new CacheUnavailableError("The stamps of the entry's tags could not be written.");
}
