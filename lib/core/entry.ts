import type { CacheType } from '../envelope/cache-type.interface.js';
import type { Envelope } from '../envelope/envelope.js';
import type { EnvelopeSerializer } from '../envelope/envelope.serializer.js';
import { SharedValue } from '../envelope/shared-value.js';
import { isSameTypes } from '../envelope/value-types.js';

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
    if (!this.value || !isSameTypes(types, this.types)) {
      this.value = new SharedValue(this.envelope.payload, this.serializer, types);
      this.types = types;
    }
    return this.value;
  }
}
