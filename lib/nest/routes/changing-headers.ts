import { LRUCache } from 'lru-cache';
import { digest } from '../../runtime/store-name.js';
import { CERTIFICATE, type Variant } from './request.js';

/** So many requests in a row, each with a value of its own, show that a header never repeats. */
const EVIDENCE = 20;
/** Clients choose the names. */
const MAX_HEADERS = 64;

/** Finds the request headers that keep one route from ever hitting, such as an unknown request id. */
export class ChangingHeaders {
  /** The hashes of the values that each header has had since it last repeated one. */
  private readonly values = new LRUCache<string, Set<string>>({ max: MAX_HEADERS });

  /** The request shared an entry or a load, so another has had the same values. */
  repeated(variant: Variant): void {
    if (this.values.size > 0) for (const [name] of variant) this.values.delete(name);
  }

  /** The request ran its handler. Returns the headers that are now known to change every time. */
  loaded(variant: Variant): string[] {
    const changing: string[] = [];
    for (const [name, value] of variant) {
      const hash = digest(String(value));
      const known = this.values.get(name);
      const values = known && !known.has(hash) ? known : new Set<string>();
      this.values.set(name, values.add(hash));
      if (values.size < EVIDENCE) continue;
      this.values.delete(name);
      if (name !== CERTIFICATE) changing.push(name);
    }
    return changing;
  }
}
