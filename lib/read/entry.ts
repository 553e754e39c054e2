import type { CacheType } from '../values/cache-type.interface.js';
import type { Envelope, TagTokens } from '../values/envelope.js';
import type { EnvelopeSerializer } from '../values/envelope.serializer.js';
import { SharedValue } from '../values/shared-value.js';
import { isSameTypes } from '../values/value-types.js';

/**
 * A policy's `version` is stored as the token of this tag, which no real tag can be named. Redis
 * never has that token, so a release that knows no versions reads the entry as evicted.
 */
export const VERSION_TAG = '~version';

/** An envelope's real tags, and its version. */
export function splitTags(stored: TagTokens): { tags: TagTokens; version: string | undefined } {
  const version = stored[0]?.[0] === VERSION_TAG ? stored[0][1] : undefined;
  return { tags: version === undefined ? stored : stored.slice(1), version };
}

/** An envelope in this process, decoded once for all the calls that read it. */
export class Entry {
  readonly tags: TagTokens;
  readonly version: string | undefined;
  /** Whether the local cache has it. */
  isKept = false;
  private value: SharedValue | undefined;
  private types: readonly CacheType[] = [];
  private tagNames: Set<string> | undefined;

  /** `text` is what it was unpacked from, if it was read from the store. */
  constructor(
    readonly envelope: Envelope,
    private readonly serializer: EnvelopeSerializer,
    readonly text?: string,
  ) {
    ({ tags: this.tags, version: this.version } = splitTags(envelope.tags));
  }

  /** The value as it was last opened. A load's waiters take it with the types of its leader. */
  get opened(): SharedValue {
    return this.open(this.types);
  }

  /** Without one of a call's tags, the entry would outlive that tag's eviction. */
  hasTags(names: readonly string[]): boolean {
    const { tags } = this;
    for (let index = 0; index < names.length; index++) {
      const name = names[index]!;
      if (tags[index]?.[0] === name) continue;
      if (!(this.tagNames ??= new Set(tags.map(([tag]) => tag))).has(name)) return false;
    }
    return true;
  }

  /** Throws if the payload cannot be decoded with these types. */
  open(types: readonly CacheType[]): SharedValue {
    if (!this.value || !isSameTypes(types, this.types)) {
      this.value = new SharedValue(this.envelope.payload, this.serializer, types);
      this.types = types;
    }
    return this.value;
  }
}
