import { types } from 'node:util';
import { CacheConfigError } from '../errors.js';
import { classNameOf, detach, type Fields, isObject } from '../runtime/objects.js';
import { digest, MAX_CHARACTERS } from '../runtime/store-name.js';
import { extraProperty, hidesState, isMikroEntity } from './hidden-state.js';
import { type Kind, kindOf, MAX_DEPTH, OBJECT } from './kinds.js';

const LONGEST_ARGUMENTS = 128;
/** A key may end with this text, and that much of a digest of the order of some fields. */
const [ORDER, ORDER_LENGTH] = [' in order ', 16];
const REMEMBERED_KEYS = 4_096;
/** With more ids in use than fit, to remember each new one would cost more than it saves. */
const MISSES_BEFORE_RESET = 8 * REMEMBERED_KEYS;
/** Shared parts are written out each time they occur, so a small graph can make a vast text. */
const MAX_OBJECTS = 100_000;
const MAX_ITEMS = 5_000_000;

/**
 * Makes one method's keys. Those of recent calls with one id or name are remembered: to build a
 * string and hash it takes longer than all the rest of a hit in memory.
 */
export function defaultKeys(prefix: string): (self: unknown, args: readonly unknown[]) => string {
  const recent = new Map<unknown, string>();
  let misses = 0;
  const make = (args: readonly unknown[]): string => {
    const key = defaultKey(prefix, args);
    if (recent.size === REMEMBERED_KEYS) {
      if (++misses % MISSES_BEFORE_RESET !== 0) return key;
      recent.clear();
    }
    recent.set(typeof args[0] === 'string' ? detach(args[0]) : args[0], key);
    return key;
  };
  return (_self, args) => {
    const id = args.length === 1 ? args[0] : undefined;
    const isId = typeof id === 'string' ? id.length <= LONGEST_ARGUMENTS : typeof id === 'number';
    return isId ? (recent.get(id) ?? make(args)) : defaultKey(prefix, args);
  };
}

/** Without any `undefined` at the end, as `find(1)` and `find(1, undefined)` are one call. */
export function argumentCount(args: readonly unknown[]): number {
  let count = args.length;
  while (count > 0 && args[count - 1] === undefined) count--;
  return count;
}

/** `ProductService.findOne(42)`. Arguments that differ give different keys. */
export function defaultKey(prefix: string, args: readonly unknown[]): string {
  const count = argumentCount(args);
  let text = '';
  let order = '';
  for (let index = 0; index < count; index++) {
    const value = args[index];
    const room = MAX_CHARACTERS - text.length;
    let part = (typeof value !== 'string' || value.length <= room) && primitive(value);
    if (!part) {
      const canonizer = new Canonizer(prefix, index, room);
      part = canonizer.write(value);
      order += canonizer.order;
    }
    text = index === 0 ? part : `${text},${part}`;
  }
  const end = order ? `)${ORDER}${digest(order).slice(0, ORDER_LENGTH)}` : ')';
  // A template would keep its parts, and an argument may be a slice of a large string.
  return [`${prefix}(`, text.length > LONGEST_ARGUMENTS ? digest(text) : text, end].join('');
}

/**
 * `{ price: 1, name: 1 }` may be a sort order, and `{ page: 1, shop: 1 }` looks the same. So each
 * order of such fields has its own key, and to evict this one, which they all begin with, removes all.
 */
export function keyInAnyOrder(key: string): string {
  const at = key.length - ORDER_LENGTH - ORDER.length;
  return at > 0 && key.startsWith(ORDER, at) ? key.slice(0, at) : key;
}

/** One argument as a default key spells it. */
export function argumentText(prefix: string, value: unknown, position: number): string {
  return detach(new Canonizer(prefix, position, MAX_CHARACTERS).write(value));
}

/** Any character but those that JSON writes as they are. */
const ESCAPED = /[^ !#-[\]-\ud7ff\ue000-\uffff]/;

function quote(text: string): string {
  return ESCAPED.test(text) ? JSON.stringify(text) : `"${text}"`;
}

function primitive(value: unknown): string | undefined {
  switch (typeof value) {
    case 'string':
      return quote(value);
    case 'number':
    case 'boolean':
    case 'undefined':
      return String(value);
    case 'bigint':
      return `${value}n`;
    default:
      return value === null ? 'null' : undefined;
  }
}

/** Writes one argument in a form that property order does not change. What it cannot see, it refuses. */
class Canonizer {
  /** The order of the fields that were sorted though it may matter. */
  order = '';
  private readonly ancestors: object[] = [];
  private objects = 0;
  private items = 0;

  constructor(
    private readonly owner: string,
    private readonly position: number,
    /** How many more characters and bytes the arguments may hold. */
    private room: number,
  ) {}

  /** `field` is the name under which an object holds the value. */
  write(value: unknown, field = ''): string {
    if (typeof value === 'string') this.spend(value.length);
    if (!isObject(value)) return primitive(value) ?? this.refuse(`a ${typeof value}`);
    if (this.ancestors.includes(value)) this.refuse('a cycle');
    if (this.ancestors.push(value) > MAX_DEPTH || ++this.objects > MAX_OBJECTS) {
      this.refuse('too many objects');
    }
    const kind = kindOf(value);
    const text = !kind
      ? this.instance(value, field)
      : (kind.items ?? kind.data)
        ? this.contents(value, kind)
        : this.fields(value, field);
    this.ancestors.pop();
    return text;
  }

  private contents(value: object, kind: Kind): string {
    const isArray = Array.isArray(value);
    if (kind.data) this.spend(kind.count?.(value) ?? 0);
    // A hole is spelt as `undefined`, and a Map as pairs.
    else this.count(isArray ? value.length : (value as Set<unknown>).size);
    const extra = extraProperty(value, kind);
    if (extra) this.refuse(extra);
    if (kind.data) return `${kind.name}(${String(kind.data(value))})`;
    const items = isArray ? (value as unknown[]) : [...(value as Set<unknown>)];
    const texts = new Array<string>(items.length);
    for (let index = 0; index < items.length; index++) texts[index] = this.write(items[index]);
    return isArray ? `[${texts.join()}]` : `${kind.name}(${texts.join()})`;
  }

  /** `toJSON` shows what an ObjectId or a URL hides, and the fields show what `toJSON` leaves out. */
  private instance(value: Fields, field: string): string {
    const name = classNameOf(value);
    if (typeof value.pipe === 'function' || typeof value.emit === 'function') {
      this.refuse(`a request, a stream or a connection (${name})`);
    }
    if (typeof value.toJSON === 'function') {
      const json: unknown = (value.toJSON as () => unknown)();
      const fields = Object.entries(value);
      // Text stands for all of a value, but an object may leave a hidden property out.
      const extra = isObject(json) && extraProperty(value, undefined, fields.length);
      if (extra) this.refuse(extra);
      const shown = Object.fromEntries(fields.filter(([, part]) => typeof part !== 'function'));
      return `${name}(${this.write(json, field)})${this.fields(shown, field)}`;
    }
    if (!hidesState(value)) return name + this.fields(value, field);
    if (name === 'RegExp' && types.isRegExp(value)) return `RegExp(${this.write(String(value))})`;
    return this.refuse(`an instance of ${name}, with hidden state`);
  }

  private fields(value: Fields, field: string): string {
    const names = Object.keys(value);
    this.count(names.length);
    // Sequelize writes its operators as symbols: to skip them would give two queries one key.
    const extra = extraProperty(value, undefined, names.length);
    if (extra) this.refuse(extra);
    if (names.length > 1 && !isSortOrder(value, names, field)) {
      const given = names.every((name) => mayBeDirection(value[name]))
        ? names.filter((name) => value[name] !== undefined)
        : [];
      if (given.length > 1) this.order += JSON.stringify(given);
      sort(names);
    }
    let text = '';
    for (const name of names) {
      this.spend(name.length);
      text += `${text && ','}${quote(name)}:${this.write(value[name], name)}`;
    }
    return `{${text}}`;
  }

  /** Like `count`, it is called before the work that it bounds. */
  private spend(length: number): void {
    this.room -= length;
    if (this.room < 0) {
      this.refuse(`more than the ${MAX_CHARACTERS} characters or bytes that a call may have`);
    }
  }

  private count(items: number): void {
    this.items += items;
    if (this.items > MAX_ITEMS) this.refuse(`more than ${MAX_ITEMS} items`);
  }

  private refuse(what: string): never {
    // A `key` would not help: the method would still read a row that was loaded before its call.
    const argument = this.ancestors.find((object) => !Array.isArray(object));
    const fix =
      argument && isEntity(argument)
        ? `Pass the id in place of the ${classNameOf(argument)}, and load the row inside the method.`
        : 'Give a `key` function that picks what identifies the result.';
    throw new CacheConfigError(
      `@HotCache on ${this.owner}: argument ${this.position + 1} holds ${what}, so no key can be ` +
        `made of it. ${fix}`,
    );
  }
}

/** Fastify's request and a socket have an `id` too. Sequelize's key may have any name. */
function isEntity(value: object): boolean {
  const hasId = Object.hasOwn(value, 'id') && !('headers' in value) && !('emit' in value);
  return (
    !kindOf(value) && (hasId || '_id' in value || 'dataValues' in value || isMikroEntity(value))
  );
}

const DIRECTION = /^(asc|desc)(ending)?( nulls (first|last))?$/i;
const SORT_FIELD = /^\$?(sort|order)(_?by)?$/i;

/**
 * Whether an object says how to sort, as in TypeORM's `{ price: 'DESC', name: 'ASC' }` and MongoDB's
 * `{ price: -1, name: 1 }`. There, another order of the fields gives another result.
 */
function isSortOrder(value: Fields, names: string[], field: string, depth = 0): boolean {
  let isSure = false;
  for (const name of names) {
    const part = value[name];
    if (part === 1 || part === undefined) continue;
    const isDirection = isObject(part)
      ? depth < 3 &&
        kindOf(part) === OBJECT &&
        isSortOrder(part, Object.keys(part), field, depth + 1)
      : part === -1 || (typeof part === 'string' && DIRECTION.test(part));
    if (!isDirection) return false;
    isSure = true;
  }
  // `{ page: 1, shop: 1 }` is none, unless its name says so.
  return isSure || SORT_FIELD.test(field);
}

const ANY_DIRECTION = /^(-?1|(asc|desc)(ending)?([ _]nulls[ _](first|last))?)$/i;

/** Also text from a query string, `{ direction: 'ASC', nulls: 'LAST' }` and `{ $meta: 'textScore' }`. */
function mayBeDirection(value: unknown, depth = 0): boolean {
  if (typeof value === 'string') return ANY_DIRECTION.test(value);
  if (!isObject(value)) return value === 1 || value === -1 || value === undefined;
  const names = depth < 3 && kindOf(value) === OBJECT ? Object.keys(value) : [];
  const fits = (name: string): boolean =>
    name === 'nulls' || name === '$meta' || mayBeDirection(value[name], depth + 1);
  return names.length > 0 && names.every(fits);
}

/** For the few fields that a query has, the built-in sort takes longer than the rest of its key. */
function sort(names: string[]): void {
  if (names.length > 16) return void names.sort();
  for (let index = 1; index < names.length; index++) {
    const name = names[index]!;
    let at = index;
    for (; at > 0 && names[at - 1]! > name; at--) names[at] = names[at - 1]!;
    names[at] = name;
  }
}
