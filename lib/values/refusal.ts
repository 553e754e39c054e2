import { builtInOf, type Fields, hidesState, isObject, prototypeOf } from '../runtime/objects.js';
import { type Advice, codecAdvice, libraryAdvice, renamedLine } from './advice.js';
import { losesState } from './lost-state.js';
import type { TypeIndex } from './type-index.js';
import { extraKeyOf, keysAndValuesOf, LISTED, MAX_DEPTH } from './value-types.js';

const MAX_FAULTS = 30;
/** After the first fault. A value that is refused may reach much of the heap. */
const MAX_VISITS = 100_000;

/** One reason why a value cannot be stored. */
interface Fault {
  readonly what: string;
  readonly place: string;
  /** What to add to `types`, and the name that it has there. */
  readonly line?: string;
  readonly name?: string;
  readonly fixes: readonly (string | undefined)[];
}

/** Says all that keeps a value from being stored, so that one edit is enough. */
export function explainRefusal(value: unknown, types: TypeIndex): string {
  const finder = new FaultFinder(types);
  finder.visit(value, 'value');
  const faults = [...finder.faults.values()];
  if (faults.length === 0) return 'Cannot store a value that changes while it is read.';

  const found = faults.map(({ what, place }) => `${what} at ${place}`).join(', ');
  const lines = faults.flatMap(({ line }) => line ?? []).join(', ');
  const fixes = new Set(faults.flatMap(({ fixes }) => fixes));
  const add = lines && `Add \`types: [${lines}]\` to the policy.`;
  return [`Cannot store ${found}.`, add, ...fixes].filter(Boolean).join(' ');
}

/** Walks a value as the encoder does, but goes on after a fault. */
class FaultFinder {
  /** The first of each kind: by prototype for a class, and otherwise by what it is. */
  readonly faults = new Map<unknown, Fault>();
  private readonly ancestors: object[] = [];
  private readonly seen = new Set<object>();
  private visits = 0;

  constructor(private readonly types: TypeIndex) {}

  visit(value: unknown, place: string): void {
    if (typeof value === 'function' || typeof value === 'symbol') {
      this.add(`a ${typeof value}`, place, 'Leave it out of the result.');
    } else if (!isObject(value)) {
      return;
    } else if (this.ancestors.includes(value)) {
      this.add('a cycle', place, 'Leave the back link out.');
    } else if (!this.seen.has(value) && this.ancestors.length < MAX_DEPTH) {
      this.seen.add(value);
      this.ancestors.push(value);
      try {
        this.object(value, place);
      } catch {
        // A getter or a codec threw. The encoder will report that once the rest is mended.
      }
      this.ancestors.pop();
    }
  }

  private get isDone(): boolean {
    return this.faults.size >= MAX_FAULTS || (this.faults.size > 0 && ++this.visits > MAX_VISITS);
  }

  private object(value: Fields, place: string): void {
    const listed = this.types.ofInstance(value);
    if (listed?.codec) return this.visit(listed.codec.encode(value), place);
    if (listed) return this.listedInstance(value, place);
    switch (builtInOf(value)) {
      case 'Object':
        return this.fields(value, place);
      case 'Array':
        return this.array(value as object as unknown[], place);
      case 'Set':
        return this.items([...(value as object as Set<unknown>)], place);
      case 'Map':
        return this.items(keysAndValuesOf(value as object as Map<unknown, unknown>), place);
      case 'Date':
      case 'Buffer':
      case 'Uint8Array':
        return;
      default:
        return this.unlistedInstance(value, place);
    }
  }

  private fields(value: Fields, place: string): void {
    for (const key of Object.keys(value)) {
      if (this.isDone) return;
      this.visit(value[key], `${place}.${key}`);
    }
  }

  private items(items: unknown[], place: string): void {
    for (let index = 0; index < items.length && !this.isDone; index++) {
      this.visit(items[index], `${place}[${index}]`);
    }
  }

  private array(value: unknown[], place: string): void {
    this.items(value, place);
    const key = this.isDone ? undefined : extraKeyOf(value);
    if (key === undefined) return;
    this.add(`an array with the property "${key}"`, place, 'Return a plain array.');
  }

  private listedInstance(value: Fields, place: string): void {
    const advice = libraryAdvice(prototypeOf(value)!);
    if (losesState(value, Object.keys(value).length)) {
      return this.addClass(value, place, advice ?? codecAdvice(nameOf(value)));
    }
    const before = this.faults.size;
    this.fields(value, place);
    if (!advice || this.faults.size === before) return;
    // To list an ORM's inner classes one by one leads nowhere.
    for (const key of [...this.faults.keys()].slice(before)) this.faults.delete(key);
    this.addClass(value, place, advice);
  }

  private unlistedInstance(value: Fields, place: string): void {
    const prototype = prototypeOf(value)!;
    const advice = libraryAdvice(prototype);
    if (advice) return this.addClass(value, place, advice);
    if (prototype.constructor?.prototype !== prototype) {
      const what = 'an object whose prototype is not that of a class';
      this.add(what, place, 'Return a plain object, such as `{ ...object }`.');
      return this.fields(value, place);
    }
    const name = nameOf(value);
    if (needsCodec(value, prototype)) return this.addClass(value, place, codecAdvice(name));
    const line = (free: string): string => (free === name ? name : renamedLine(free));
    this.addClass(value, place, { name, line });
    this.fields(value, place);
  }

  private add(what: string, place: string, fix: string): void {
    if (!this.faults.has(what)) this.faults.set(what, { what, place, fixes: [fix] });
  }

  private addClass(value: Fields, place: string, { name, line, fix, fixed }: Advice): void {
    const prototype = prototypeOf(value)!;
    if (!line) {
      this.add(name, place, fix!);
      return this.visit(fixed?.(value), place);
    }
    if (this.faults.has(prototype)) return;
    const free = this.freeName(name, prototype);
    const what = `an instance of ${name || 'a class with no name'}`;
    const isListed = this.types.ofInstance(value) !== undefined;
    const note = isListed ? `Take the bare ${name} out.` : this.whichClass(prototype, name, free);
    this.faults.set(prototype, { what, place, line: line(free), name: free, fixes: [fix, note] });
  }

  /** An entry keeps only the name of a class, so no two may share one. */
  private freeName(name: string, prototype: object): string {
    const isTaken = (wanted: string): boolean =>
      [...this.faults.values()].some((fault) => fault.name === wanted) ||
      (this.types.ofKind(LISTED + wanted)?.prototype ?? prototype) !== prototype;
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
      const listed = this.types.ofInstance(link);
      if (listed) return listed.kind.slice(LISTED.length);
    }
    return undefined;
  }
}

function nameOf(instance: object): string {
  return prototypeOf(instance)?.constructor?.name ?? '';
}

function needsCodec(instance: object, prototype: object): boolean {
  if (hidesState(prototype)) return true;
  try {
    const fields = Object.values(instance);
    return (
      fields.some((field) => typeof field === 'function') || losesState(instance, fields.length)
    );
  } catch {
    // A getter threw, and only a codec can leave it out.
    return true;
  }
}
