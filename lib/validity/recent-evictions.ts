import { detach } from '../runtime/objects.js';
import type { Asked, Moment, Runtime } from '../runtime/runtime.js';
import { nameOfKey } from '../runtime/store-name.js';
import type { Notice } from '../store/store.interface.js';
import type { StampedNames } from '../values/envelope.serializer.js';

const REMEMBERED = 10_000;
/** Later, another process may have loaded the entry, and its `ttl` may have ended. */
const JUST_NOW = 10_000;

/** The evictions that this process has heard of. A notice may be late or lost, so they are hints. */
export class RecentEvictions {
  lastHeard: Moment = 0;
  private readonly heardAt = new Map<string, Asked>();
  /** Anything may have been evicted before this. */
  private forgottenUntil: Moment = 0;

  constructor(private readonly runtime: Runtime) {}

  /** Returns whether the notice may tell of an eviction. */
  hear({ type, name }: Notice): boolean {
    if (type !== 'evicted' && type !== 'cleared' && type !== 'gap') return false;
    const heard = this.runtime.ask();
    this.lastHeard = heard.moment;
    if (type === 'evicted' && this.heardAt.set(detach(name), heard).size <= REMEMBERED) return true;
    this.heardAt.clear();
    this.forgottenUntil = heard.moment;
    return true;
  }

  /** Whether an entry's key, or one of its names, may have been evicted since that moment. */
  since(moment: Moment, id: string, names: StampedNames): boolean {
    if (this.lastHeard < moment) return false;
    if (this.forgottenUntil >= moment) return true;
    const isLater = (name: string): boolean => (this.heardAt.get(name)?.moment ?? 0) >= moment;
    return isLater(nameOfKey(id)) || names.some(([name]) => isLater(name));
  }

  /** The key's name, for the first miss after its eviction. A miss cannot tell that by itself. */
  causeOfMiss(id: string): string | undefined {
    const heard = this.heardAt.size > 0 && this.heardAt.get(nameOfKey(id));
    if (!heard || this.runtime.now() - heard.time > JUST_NOW) return undefined;
    this.heardAt.set(nameOfKey(id), { moment: heard.moment, time: -Infinity });
    return nameOfKey(id);
  }
}
