export type Fields = Record<string | number, unknown>;

export function isObject(value: unknown): value is Fields {
  return typeof value === 'object' && value !== null;
}

/** By a method, since an HTTP request has `aborted` too. */
export function isAbortSignal(value: unknown): value is AbortSignal {
  return isObject(value) && 'throwIfAborted' in value;
}

export function prototypeOf(value: object): object | null {
  return Object.getPrototypeOf(value) as object | null;
}

/** A copy of a text that is to be kept: V8's slice of a string keeps all of that string alive. */
export function detach(text: string): string {
  // `join` writes a new, flat string, in a quarter of the time that `structuredClone` takes.
  return [text.slice(0, 1), text.slice(1)].join('');
}

export function classNameOf(value: object): string {
  return prototypeOf(value)?.constructor?.name || '(anonymous)';
}

/** What a value is, for an error that must not show it. */
export function describeType(value: unknown): string {
  if (isObject(value)) return `an instance of ${classNameOf(value)}`;
  return value === null ? 'null' : typeof value;
}

/** As `Map.groupBy`, which Node 20 lacks. */
export function groupBy<T, Key>(items: Iterable<T>, keyOf: (item: T) => Key): Map<Key, T[]> {
  const groups = new Map<Key, T[]>();
  for (const item of items) {
    const key = keyOf(item);
    if (!groups.get(key)?.push(item)) groups.set(key, [item]);
  }
  return groups;
}

/** A set of members for each name. A name is forgotten with its last member. */
export class Index<Member> {
  readonly byName = new Map<string, Set<Member>>();

  get(name: string): Iterable<Member> {
    return this.byName.get(name) ?? [];
  }

  add(name: string, member: Member): void {
    if (!this.byName.get(name)?.add(member)) this.byName.set(name, new Set([member]));
  }

  delete(name: string, member: Member): void {
    const members = this.byName.get(name);
    if (members?.delete(member) && members.size === 0) this.byName.delete(name);
  }
}
