import { Injectable } from '@nestjs/common';
import { LRUCache } from 'lru-cache';
import { EnvelopeSerializer } from '../../envelope/envelope.serializer.js';
import { detach } from '../../runtime/objects.js';
import type { Call } from '../call.js';
import { Entry } from '../entry.js';

const MAX_BYTES = 16 * 2 ** 20;
/** What an entry costs beside its key, its text and its value. */
const OVERHEAD = 600;
/** Where keys are many, to remember each would only feed the collector. A hot one soon gets in. */
const SHARE_ADMITTED = 1 / 16;
/** An irrational step, so that no rhythm of reads keeps a key out. */
const GOLDEN_RATIO = (1 + Math.sqrt(5)) / 2;

/**
 * Turns the store's text into entries. It remembers those of hot keys: while the text is the same
 * so is its decoding, and to copy that is several times faster than to decode again.
 */
@Injectable()
export class Unpacker {
  private readonly remembered = new LRUCache<string, { text: string; entry: Entry }>({
    maxSize: MAX_BYTES,
  });
  private strangers = 0;

  constructor(private readonly serializer: EnvelopeSerializer) {}

  /** Throws if the text is no envelope. */
  unpack(call: Call, text: string): Entry {
    const last = this.remembered.get(call.id);
    if (last?.text === text) return last.entry;
    const entry = new Entry(this.serializer.unpack(text), this.serializer);
    const isAdmitted = last || (++this.strangers * GOLDEN_RATIO) % 1 < SHARE_ADMITTED;
    if (isAdmitted && entry.envelope.kind !== 'pass') this.remember(call, text, entry);
    return entry;
  }

  private remember({ id, policy }: Call, text: string, entry: Entry): void {
    try {
      const size = OVERHEAD + 2 * id.length + text.length + entry.open(policy.types).bytes;
      this.remembered.set(detach(id), { text, entry }, { size });
    } catch {
      // The read path meets the same failure to decode, and reports it.
    }
  }
}
