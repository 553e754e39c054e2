import { Injectable } from '@nestjs/common';
import type { CacheType } from './cache-type.interface.js';
import { formatEnvelope, parseEnvelope } from './envelope-format.js';
import type { Envelope } from './envelope.js';
import { decodeValue } from './value-decoder.js';
import { encodeValue, tooLarge } from './value-encoder.js';
import { MAX_BYTES } from './value-types.js';

/**
 * Turns values and their envelopes into the text that is stored, and back.
 *
 * To compress or encrypt, extend it, override `encode` and `decode`, and pass the class as the
 * `serializer` option. Leave the header that `pack` writes as it is: Redis scripts read it.
 */
@Injectable()
export class EnvelopeSerializer {
  /** Turns a value into a payload. Throws if it could not be restored exactly. */
  encode(value: unknown, types: readonly CacheType[] = []): string {
    return encodeValue(value, types);
  }

  /** Makes a new value from a payload. If it throws, the entry counts as missing. */
  decode(payload: string, types: readonly CacheType[] = []): unknown {
    return decodeValue(payload, types);
  }

  /** Puts the versioned header before the payload. Throws if the payload is over 16 MiB. */
  pack(envelope: Envelope): string {
    if (Buffer.byteLength(envelope.payload) > MAX_BYTES) throw tooLarge();
    return formatEnvelope(envelope);
  }

  /** Reads the header, and leaves the payload encoded. If it throws, the entry counts as missing. */
  unpack(text: string): Envelope {
    return parseEnvelope(text);
  }
}
