import type { CacheType } from '../envelope/cache-type.interface.js';
import type { Envelope } from '../envelope/envelope.js';
import type { EnvelopeSerializer } from '../envelope/envelope.serializer.js';
import { SharedValue } from '../envelope/shared-value.js';

/** An envelope in this process, decoded once for all the calls that read it. */
export class Entry {
  private value: SharedValue | undefined;
  private types: readonly CacheType[] = [];

  constructor(
    readonly envelope: Envelope,
    private readonly serializer: EnvelopeSerializer,
  ) {}

  /** Throws if the payload cannot be decoded with these types. */
  open(types: readonly CacheType[]): SharedValue {
    if (!this.value || (types !== this.types && !sameItems(types, this.types))) {
      this.value = new SharedValue(this.envelope.payload, this.serializer, types);
      this.types = types;
    }
    return this.value;
  }
}

function sameItems(one: readonly unknown[], other: readonly unknown[]): boolean {
  return one.length === other.length && one.every((item, index) => item === other[index]);
}
