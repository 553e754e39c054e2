import { isObject } from '../runtime/objects.js';
import type { Sources } from '../validity/sources.js';
import { isClient, type Result } from './driver.js';
import type { Query } from './queries.js';
import { looksLikeRead, type Reads } from './reads.js';
import { CAUSES, queryRefusal, REASONS, refusal } from './refusals.js';
import { ELSEWHERE, type Waiter } from './turns.js';

/** One run of a followed method, and all that it has read. */
export class FollowedLoad implements Waiter<Query> {
  /** A row from an identity map or a DataLoader is kept alive there. The rest may be freed. */
  private readonly objects: WeakRef<object>[] = [];
  private hasReadElsewhere = false;

  constructor(
    readonly sources: Sources,
    private readonly reads: Reads,
  ) {}

  sending({ text }: Query): void {
    if (looksLikeRead(text)) this.reads.begin(this.sources);
  }

  ended(query: Query, result: Result | Result[] | undefined): Promise<void> {
    const wasInTransaction = query.session.transaction !== undefined;
    return this.reads.note({ ...query, result, wasInTransaction }, this.sources);
  }

  streaming(text: string): void {
    this.sources.refuse(queryRefusal(text, CAUSES.cursor()), true);
  }

  awaited(value: unknown, cause?: Query | typeof ELSEWHERE): void {
    // It was waiting for its pool, and not for whatever freed the connection.
    if (isClient(value)) return;
    // A list may be a new one, of old rows.
    const object: unknown = Array.isArray(value) ? value[0] : value;
    if (isObject(object)) this.objects.push(new WeakRef(object));
    if (cause === ELSEWHERE) this.hasReadElsewhere = true;
    else if (cause && cause.load !== this) this.answeredBy(cause);
  }

  async complete(result: unknown): Promise<void> {
    const { sources } = this;
    if (sources.refusal || sources.subject.isTagged || sources.hasCalledCacheTag) return;
    if (this.hasReadElsewhere) return sources.refuse(refusal(REASONS.elsewhere()));
    const awaited = this.objects.flatMap((reference) => reference.deref() ?? []);
    await this.reads
      .checkForHiddenRows(sources, result, awaited)
      .catch((error) => sources.refuse(refusal(REASONS.unchecked(error))));
  }

  private answeredBy({ load, text, session }: Query): void {
    if (!looksLikeRead(text)) return;
    if (load) this.reads.share(load.sources, this.sources);
    else this.sources.refuse(queryRefusal(text, CAUSES.outside()), !!session.transaction);
  }
}
