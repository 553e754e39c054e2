import { digest } from '../../runtime/store-name.js';
import { randomPrefix } from './scripts/script.js';
import { LOG_END, LOG_SINCE, LOG_TAGS, NOTE_LENGTH } from './scripts/tags.js';
import type { Transport } from './link/transport.js';

/** The log of evicted tags, for loads that learn their tags only from their result. */
export class TagLog {
  constructor(
    readonly key: string,
    private readonly transport: Transport,
  ) {}

  end(keepFor: number): Promise<string> {
    return this.transport.run(LOG_END, [this.key], [randomPrefix(), keepFor], 'write');
  }

  async evictedSince(end: string, tags: readonly string[]): Promise<string[]> {
    const text = await this.transport.run<string | 0>(LOG_SINCE, [this.key], [end], 'read');
    if (text === '') return [];
    if (typeof text !== 'string' || text.length % NOTE_LENGTH !== 0) return [...tags];
    const notes = new Set(text.match(new RegExp(`.{${NOTE_LENGTH}}`, 'g')));
    return tags.filter((tag) => notes.has(noteOf(tag)));
  }

  async add(tags: readonly string[]): Promise<void> {
    await this.transport.run(LOG_TAGS, [this.key], [tags.map(noteOf).join('')], 'read');
  }
}

function noteOf(tag: string): string {
  return digest(tag).slice(-NOTE_LENGTH);
}
