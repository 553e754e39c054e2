import { promiseHooks } from 'node:v8';
import { isObject } from '../runtime/objects.js';
import type { Sources } from '../validity/sources.js';
import type { ValidityFace } from '../validity/validity.interface.js';

type Note = (value: unknown) => void;

interface Load {
  /** A row from an identity map or a DataLoader is kept alive there. The rest may be freed. */
  readonly objects: WeakRef<object>[];
  readonly note: Note;
}

/**
 * Collects the objects that each load awaits. A result such as `(await loader.load(id)).name` no
 * longer shows that it came from a row, but the awaited value does.
 */
export class Awaited {
  private readonly loads = new Map<Sources, Load>();
  /** The loads' promises that have not settled. One that `then` or `await` made has a parent. */
  private readonly pending = new WeakMap<object, { parent?: Promise<unknown>; load: Load }>();
  private isLooking = false;
  private stop: (() => void) | undefined;

  constructor(private readonly validity: ValidityFace) {}

  begin(sources: Sources): void {
    const objects: WeakRef<object>[] = [];
    const keep: Note = (value) => isObject(value) && objects.push(new WeakRef(value));
    // A list may be a new one, of old rows.
    const note: Note = (value) => keep(Array.isArray(value) ? value[0] : value);
    this.loads.set(sources, { objects, note });
    this.stop ??= this.listen();
  }

  end(sources: Sources): object[] {
    const { objects = [] } = this.loads.get(sources) ?? {};
    this.loads.delete(sources);
    // The hooks slow every promise in the process.
    if (this.loads.size === 0) this.stop = void this.stop?.();
    return objects.flatMap((reference) => reference.deref() ?? []);
  }

  private listen(): () => void {
    return promiseHooks.createHook({
      init: (promise, parent) => {
        const sources = !this.isLooking && this.validity.sources;
        const load = sources && this.loads.get(sources);
        if (load) this.pending.set(promise, { parent, load });
      },
      settled: (promise) => void this.pending.delete(promise),
      before: (promise) => {
        const found = this.pending.get(promise);
        // `await` wraps a thenable in a child of the async function's own promise. That one may
        // have no handler, and looking at it would hide an unhandled rejection.
        if (!found?.parent || this.pending.has(found.parent)) return;
        this.isLooking = true;
        void Promise.prototype.then.call(found.parent, found.load.note, () => {});
        this.isLooking = false;
      },
    }) as () => void;
  }
}
