import { detach } from '../runtime/objects.js';
import type { Asked } from '../runtime/runtime.js';
import type { CacheType } from '../values/cache-type.js';
import type { Envelope, EnvelopeSerializer, StampedNames } from '../values/envelope.serializer.js';
import { isSameTypes, SharedValue } from '../values/shared-value.js';

// Format 1 has no field for a version or a limit of renewals, so they lead the list of names.
const [VERSION, UNTIL] = ['~version', '~until'];

export function toList(stamps: StampedNames, version?: string, renewUntil?: number): StampedNames {
  // A tag may be a slice of a large string, and the entry may stay in memory.
  stamps = stamps.map((pair) => [detach(pair[0]), pair[1]]);
  if (renewUntil !== undefined) stamps = [[UNTIL, String(renewUntil)], ...stamps];
  return version === undefined ? stamps : [[VERSION, version], ...stamps];
}

/** An envelope in this process, decoded once for all the calls that read it. */
export class Entry {
  readonly stamps: StampedNames;
  /** The `version` of the policy that stored it. */
  readonly version: string | undefined;
  /** No renewal may take it past this time, when something that it was built from expires. */
  readonly renewUntil: number | undefined;
  /** Set while the local cache has it: when the store last confirmed it, or its load began. */
  keptSince: Asked | undefined = undefined;
  /** How far the fleet's clock is ahead, so that a hit reads one clock. `Infinity`: never fresh. */
  clockLead = Infinity;
  /** The `resultTags` of a policy, once it is known to have all the tags that they give. */
  hasTagsOf: unknown;
  private value: SharedValue | undefined;
  private types: readonly CacheType[] = [];
  private nameSet: Set<string> | undefined;

  /** `text` is what it was unpacked from, if it was read from the store. */
  constructor(
    public envelope: Envelope,
    private readonly serializer: EnvelopeSerializer,
    readonly text?: string,
  ) {
    const list = envelope.tags;
    let at = 0;
    this.version = list[at]?.[0] === VERSION ? list[at++]![1] : undefined;
    this.renewUntil = list[at]?.[0] === UNTIL ? Number(list[at++]![1]) : undefined;
    this.stamps = at === 0 ? list : list.slice(at);
  }

  get names(): ReadonlySet<string> {
    return (this.nameSet ??= new Set(this.stamps.map(([name]) => name)));
  }

  /** The value as it was last opened. A load's waiters take it with the types of its leader. */
  get opened(): SharedValue {
    return this.open(this.types);
  }

  /** Without one of a call's names, the entry would outlive that name's eviction. */
  has(names: readonly string[]): boolean {
    for (let index = 0; index < names.length; index++) {
      const name = names[index]!;
      if (this.stamps[index]?.[0] !== name && !this.names.has(name)) return false;
    }
    return true;
  }

  /** Throws if the payload cannot be decoded with these types. */
  open(types: readonly CacheType[]): SharedValue {
    if (!this.value || (types !== this.types && !isSameTypes(types, this.types))) {
      this.value = new SharedValue(this.envelope.payload, this.serializer, types);
      this.types = types;
    }
    return this.value;
  }
}
