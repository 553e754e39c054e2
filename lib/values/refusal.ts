import { type Fields, prototypeOf } from '../runtime/objects.js';
import { type Advice, codecAdvice, libraryAdvice, renamedLine } from './advice.js';
import { extraProperty, hidesState } from './hidden-state.js';
import type { Kind, Kinds } from './kinds.js';
import { classOf, LISTED } from './value-types.js';

const MAX_FAULTS = 30;
/** After the first fault. A value that is refused may reach much of the heap. */
const MAX_OBJECTS = 20_000;

/** One reason why a value cannot be stored. */
interface Fault {
  readonly what: string;
  readonly place: string;
  /** What to add to `types`, and the name that it has there. */
  readonly line?: string;
  readonly name?: string;
  readonly fixes: readonly (string | undefined)[];
}

/**
 * All that keeps a value from being stored, so that one edit is enough. A method that notes an
 * instance returns what to look through in its place, if anything.
 */
export class Refusal {
  /** The first of each sort: by prototype for a class, and otherwise by what it is. */
  private readonly faults = new Map<unknown, Fault>();
  private readonly seen = new Set<object>();

  constructor(private readonly kinds: Kinds) {}

  get count(): number {
    return this.faults.size;
  }

  explain(): string {
    const faults = [...this.faults.values()];
    const found = faults.map(({ what, place }) => `${what} at ${place}`).join(', ');
    const lines = faults.flatMap(({ line }) => line ?? []).join(', ');
    const fixes = new Set(faults.flatMap(({ fixes }) => fixes));
    const add = lines && `Add \`types: [${lines}]\` to the policy.`;
    return [`Cannot store ${found}.`, add, ...fixes].filter(Boolean).join(' ');
  }

  /** Whether an object has been looked through, or enough others have. */
  skips(object: object): boolean {
    const { size } = this.seen;
    return this.count >= MAX_FAULTS || size >= MAX_OBJECTS || this.seen.add(object).size === size;
  }

  add(what: string, place: string, fix: string): undefined {
    if (!this.faults.has(what)) this.faults.set(what, { what, place, fixes: [fix] });
  }

  addProperty({ name }: Kind, property: string, place: string): void {
    const what = /^[AO]/.test(name) ? `an ${name.toLowerCase()}` : `a ${name}`;
    const fix =
      'Return a copy without it, such as `{ ...object }` or `[...array]`. To keep it, make it an enumerable field of an object.';
    this.add(`${what} with ${property}`, place, fix);
  }

  addUnlisted(value: Fields, place: string): unknown {
    const prototype = prototypeOf(value)!;
    const advice = libraryAdvice(prototype);
    if (advice) return this.addClass(value, place, advice);
    const name = nameOf(value);
    if (prototype.constructor?.prototype !== prototype) {
      const what = 'an object whose prototype is not that of a class';
      this.add(what, place, 'Return a plain object, such as `{ ...object }`.');
    } else if (needsCodec(value)) {
      return this.addClass(value, place, codecAdvice(name));
    } else {
      const line = (free: string): string => (free === name ? name : renamedLine(free));
      this.addClass(value, place, { name, line });
    }
    return Object.fromEntries(Object.entries(value));
  }

  /** For a class that is listed bare, and has state outside its fields. */
  addHiding(value: Fields, place: string, property?: string): unknown {
    const advice = libraryAdvice(prototypeOf(value)!) ?? codecAdvice(nameOf(value));
    return this.addClass(
      value,
      property && advice.line ? `${place} (with ${property})` : place,
      advice,
    );
  }

  /** To list an ORM's inner classes one by one leads nowhere, so its advice replaces their faults. */
  blameLibrary(value: Fields, place: string, faultsBefore: number): unknown {
    const advice = libraryAdvice(prototypeOf(value)!);
    if (!advice) return undefined;
    for (const key of [...this.faults.keys()].slice(faultsBefore)) this.faults.delete(key);
    return this.addClass(value, place, advice);
  }

  private addClass(value: Fields, place: string, { name, line, fix, fixed }: Advice): unknown {
    const prototype = prototypeOf(value)!;
    if (!line) {
      this.add(name, place, fix!);
    } else if (!this.faults.has(prototype)) {
      const free = this.freeName(name, prototype);
      const what = `an instance of ${name || 'a class with no name'}`;
      const isListed = this.kinds.of(value) !== undefined;
      const note = isListed ? `Take the bare ${name} out.` : this.whichClass(prototype, name, free);
      this.faults.set(prototype, { what, place, line: line(free), name: free, fixes: [fix, note] });
    }
    return fixed?.(value);
  }

  /** An entry keeps only the name of a class, so no two may share one. */
  private freeName(name: string, prototype: object): string {
    const isTaken = (wanted: string): boolean => {
      const listed = this.kinds.ofMark(LISTED + wanted)?.listed;
      if (listed && classOf(listed).prototype !== prototype) return true;
      return [...this.faults.values()].some((fault) => fault.name === wanted);
    };
    let free = name || 'Unnamed';
    for (let count = 2; isTaken(free); count++) free = `${name || 'Unnamed'}${count}`;
    return free;
  }

  /** Helps to find a class that may not be what the source code declares. */
  private whichClass(prototype: object, name: string, free: string): string | undefined {
    const parent = this.listedParentOf(prototype);
    const how = "If you cannot import it, take it from an instance's `constructor`";
    if (parent) {
      return `${free} extends the listed ${parent}, and a subclass needs its own line. ${how}, or return instances of ${parent} itself.`;
    }
    if (name && free !== name) return `${free} stands for a second class named ${name}. ${how}.`;
    if (!name) return `${free} stands for the class with no name. ${how}.`;
    if (name.length > 2) return undefined;
    return `${name} may be a minified name: write the one that you import the class by. ${how}.`;
  }

  private listedParentOf(prototype: object): string | undefined {
    for (let link: object | null = prototype; link; link = prototypeOf(link)) {
      const listed = this.kinds.of(link)?.listed;
      if (listed) return listed.name;
    }
    return undefined;
  }
}

function nameOf(instance: object): string {
  return prototypeOf(instance)?.constructor?.name ?? '';
}

function needsCodec(instance: object): boolean {
  try {
    if (hidesState(instance)) return true;
    const fields = Object.values(instance);
    if (fields.some((field) => typeof field === 'function')) return true;
    return extraProperty(instance, undefined, fields.length) !== undefined;
  } catch {
    // A getter threw, and only a codec can leave it out.
    return true;
  }
}
