import { CacheConfigError } from '../errors.js';
import {
  builtInOf,
  classNameOf,
  type Fields,
  hidesState,
  prototypeOf,
} from '../runtime/objects.js';
import { digest, MAX_CHARACTERS } from '../runtime/store-name.js';

const LONGEST_ARGUMENTS = 128;
const REMEMBERED_KEYS = 4_096;
const MAX_DEPTH = 100;
/** Shared parts are written out each time they occur, so a small graph can make a vast text. */
const MAX_OBJECTS = 100_000;
const MAX_ITEMS = 5_000_000;

/**
 * Makes one method's keys. Those of recent calls with one id or name are remembered: to build a
 * string and hash it takes longer than all the rest of a hit in memory.
 */
export function defaultKeys(prefix: string): (self: unknown, args: readonly unknown[]) => string {
  const recent = new Map<unknown, string>();
  const make = (args: readonly unknown[]): string => {
    const key = defaultKey(prefix, args);
    if (recent.size === REMEMBERED_KEYS) recent.clear();
    recent.set(args[0], key);
    return key;
  };
  return (_self, args) =>
    args.length === 1 && isShort(args[0])
      ? (recent.get(args[0]) ?? make(args))
      : defaultKey(prefix, args);
}

function isShort(value: unknown): boolean {
  return typeof value === 'string' ? value.length <= LONGEST_ARGUMENTS : typeof value === 'number';
}

/** `ProductService.findOne(42)`. Arguments that differ give different keys. */
function defaultKey(prefix: string, args: readonly unknown[]): string {
  let count = args.length;
  // `find(1)` and `find(1, undefined)` are one call.
  while (count > 0 && args[count - 1] === undefined) count--;

  let text = '';
  for (let index = 0; index < count; index++) {
    const value = args[index];
    const room = MAX_CHARACTERS - text.length;
    const fits = typeof value !== 'string' || value.length <= room;
    const part = (fits && primitive(value)) || new Canonizer(prefix, index, room).write(value);
    text = index === 0 ? part : `${text},${part}`;
  }
  return `${prefix}(${text.length > LONGEST_ARGUMENTS ? digest(text) : text})`;
}

/** One argument as a default key spells it. */
export function argumentText(prefix: string, value: unknown, position: number): string {
  return new Canonizer(prefix, position, MAX_CHARACTERS).write(value);
}

function primitive(value: unknown): string | undefined {
  switch (typeof value) {
    case 'string':
      return JSON.stringify(value);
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
  private readonly ancestors: object[] = [];
  private objects = 0;
  private items = 0;

  constructor(
    private readonly owner: string,
    private readonly position: number,
    /** How many more characters and bytes the arguments may hold. */
    private room: number,
  ) {}

  readonly write = (value: unknown): string => {
    if (typeof value === 'string') this.spend(value.length);
    const text = primitive(value);
    if (text !== undefined) return text;
    if (typeof value !== 'object' || value === null) throw this.refuse(`a ${typeof value}`);
    if (this.ancestors.includes(value)) throw this.refuse('a cycle');
    if (this.ancestors.push(value) > MAX_DEPTH || ++this.objects > MAX_OBJECTS) {
      throw this.refuse('too many objects');
    }
    const result = this.object(value);
    this.ancestors.pop();
    return result;
  };

  private object(value: object): string {
    const kind = builtInOf(value);
    switch (kind) {
      case 'Object':
        return this.fields(value);
      case 'Array':
        this.count((value as unknown[]).length);
        return `[${Array.from(value as unknown[], this.write).join()}]`;
      case 'Date':
        return `Date(${(value as Date).getTime()})`;
      case 'RegExp':
        return `RegExp(${JSON.stringify((value as RegExp).toString())})`;
      case 'Set':
      case 'Map':
        this.count((value as Set<unknown>).size);
        return `${kind}(${Array.from(value as Set<unknown>, this.write).join()})`;
      case 'Buffer':
      case 'Uint8Array':
        this.spend((value as Uint8Array).length);
        return `${kind}(${Buffer.from(value as Uint8Array).toString('base64')})`;
      default:
        return this.instance(value as Fields);
    }
  }

  /** `toJSON` shows what an ObjectId or a URL hides, and the fields show what `toJSON` leaves out. */
  private instance(value: Fields): string {
    const name = classNameOf(value);
    if (typeof value.pipe === 'function' || typeof value.emit === 'function') {
      throw this.refuse(`a request, a stream or a connection (${name})`);
    }
    if (typeof value.toJSON === 'function') {
      const json: unknown = (value.toJSON as () => unknown)();
      const shown = Object.entries(value).filter(([, field]) => typeof field !== 'function');
      return `${name}(${this.write(json)})${this.fields(Object.fromEntries(shown))}`;
    }
    if (hidesState(prototypeOf(value)))
      throw this.refuse(`an instance of ${name}, with hidden state`);
    return name + this.fields(value);
  }

  private fields(value: object): string {
    // Sequelize writes its operators as symbols: to skip them would give two queries one key.
    const isShown = (key: symbol): boolean =>
      Object.prototype.propertyIsEnumerable.call(value, key);
    if (Object.getOwnPropertySymbols(value).some(isShown)) throw this.refuse('a symbol as a key');
    const names = Object.keys(value);
    this.count(names.length);
    const field = (name: string): string =>
      `${this.write(name)}:${this.write((value as Fields)[name])}`;
    return `{${names.sort().map(field).join()}}`;
  }

  /** Like `count`, it is called before the work that it bounds. */
  private spend(length: number): void {
    this.room -= length;
    if (this.room < 0) {
      throw this.refuse(`more than the ${MAX_CHARACTERS} characters or bytes that a call may have`);
    }
  }

  private count(items: number): void {
    this.items += items;
    if (this.items > MAX_ITEMS) throw this.refuse(`more than ${MAX_ITEMS} items`);
  }

  private refuse(what: string): CacheConfigError {
    return new CacheConfigError(
      `@HotCache on ${this.owner}: argument ${this.position + 1} holds ${what}, so no key can be ` +
        'made of it. Give a `key` function that picks what identifies the result.',
    );
  }
}
