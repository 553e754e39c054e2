import { CacheConfigError } from '../errors.js';
import type { Fields } from '../runtime/objects.js';
import type { CacheType } from './cache-type.interface.js';
import { extraProperty, hidesState } from './hidden-state.js';
import { type Kind, Kinds } from './kinds.js';
import { Refusal } from './refusal.js';
import { type Mark, MAX_BYTES, MAX_DEPTH } from './value-types.js';

/** An object takes 2 bytes in a payload and some 60 on the heap, so the size alone bounds little. */
const MAX_OBJECTS = 1_000_000;
/** Past this size, it is worth the time to count the digits of numbers. */
const LARGE = MAX_BYTES / 32;

/** Throws if the value could not be restored exactly, and says all that must change. */
export function encodeValue(value: unknown, types: readonly CacheType[]): string {
  const encoder = new ValueEncoder(Kinds.with(types));
  const data = encoder.encode(value);
  if (encoder.refusal) throw new CacheConfigError(encoder.refusal.explain());
  return JSON.stringify(encoder.mark ? [data, encoder.mark] : [data]);
}

export function tooLarge(what = 'is over 16 MiB'): CacheConfigError {
  return new CacheConfigError(`The value ${what}. Cache it in smaller parts.`);
}

/**
 * Turns one value into JSON data and marks. A part that is JSON data already is not copied. After
 * a fault it goes on, only to find the others.
 */
class ValueEncoder {
  /** The mark of the value that `encode` last returned. */
  mark: Mark | undefined;
  refusal: Refusal | undefined;
  private readonly ancestors: object[] = [];
  /** The key under which each ancestor holds the next. */
  private readonly path: (string | number | undefined)[] = [];
  /** A lower bound, so that a huge value is refused before it is all walked. */
  private size = 0;
  private objects = 0;

  constructor(private readonly kinds: Kinds) {}

  encode(value: unknown): unknown {
    this.mark = undefined;
    if (typeof value === 'string') {
      this.grow(value.length + 2);
      return value;
    }
    if (typeof value === 'number') {
      this.grow(this.size > LARGE ? String(value).length + 1 : 2);
      if (Object.is(value, -0)) return this.marked('number', '-0');
      return Number.isFinite(value) ? value : this.marked('number', String(value));
    }
    this.grow(2);
    if (typeof value === 'boolean' || value === null) return value;
    if (typeof value === 'object') return this.nested(value as Fields);
    if (typeof value === 'bigint') return this.marked('bigint', this.encode(String(value)));
    if (value === undefined) return this.marked('undefined', null);
    return this.faults.add(`a ${typeof value}`, this.place(), 'Leave it out of the result.');
  }

  private nested(value: Fields): unknown {
    const { ancestors } = this;
    if (ancestors.includes(value)) {
      return this.faults.add('a cycle', this.place(), 'Leave the back link out.');
    }
    if (this.refusal?.skips(value)) return undefined;
    if (++this.objects > MAX_OBJECTS) throw tooLarge(`holds over ${MAX_OBJECTS} objects`);
    if (ancestors.length === MAX_DEPTH) {
      throw new CacheConfigError(`The value is nested over ${MAX_DEPTH} deep. Flatten it.`);
    }
    const depth = ancestors.push(value) - 1;
    try {
      return this.object(value, depth);
    } catch (error) {
      // A getter, a codec or a limit. It is reported once the faults before it are mended.
      if (this.refusal) return undefined;
      throw error;
    } finally {
      ancestors.pop();
    }
  }

  private object(value: Fields, depth: number): unknown {
    const kind = this.kinds.of(value);
    if (!kind) {
      const rest = this.faults.addUnlisted(value, this.place(depth));
      return rest && this.items([rest], '', depth, false);
    }
    if (!kind.items && !kind.data) return this.fields(value, kind, depth);

    const count = kind.count?.(value) ?? 0;
    if (this.size + count * (kind.items ? 2 : 4 / 3) > MAX_BYTES) throw tooLarge();
    const extra = kind.codec ? undefined : extraProperty(value, kind);
    if (extra) this.faults.addProperty(kind, extra, this.place(depth));
    if (kind.items) return this.items(kind.items(value), kind.mark, depth, !kind.codec);
    this.size += count;
    return this.marked(kind.mark, kind.data!(value));
  }

  private items(items: readonly unknown[], name: string, depth: number, isPlace: boolean): unknown {
    let mark = name ? this.newMark(name) : undefined;
    const data = [...items];
    for (let index = 0; index < data.length; index++) {
      this.path[depth] = isPlace ? index : undefined;
      data[index] = this.encode(data[index]);
      if (this.mark) (mark ??= this.newMark('')).push(index, this.mark);
    }
    this.mark = mark;
    return data;
  }

  private fields(value: Fields, kind: Kind, depth: number): unknown {
    const keys = Object.keys(value);
    // First, as it takes seconds to look through millions of fields.
    for (const key of keys) this.grow(key.length + 3);
    const extra = extraProperty(value, kind, keys.length);
    if (kind.listed && (extra ?? hidesState(value))) {
      const rest = this.faults.addHiding(value, this.place(depth), extra);
      return rest && this.items([rest], '', depth, false);
    }
    if (extra) this.faults.addProperty(kind, extra, this.place(depth));

    const faultsBefore = this.refusal?.count ?? 0;
    let mark = kind.mark ? this.newMark(kind.mark) : undefined;
    // `JSON.stringify` would call `toJSON`, which a copy of the fields does not have.
    let data = 'toJSON' in value ? { ...value } : value;
    for (const key of keys) {
      this.path[depth] = key;
      const field = data[key];
      const encoded = this.encode(field);
      if (this.mark) (mark ??= this.newMark('')).push(key, this.mark);
      if (encoded === field) continue;
      if (data === value) data = { ...value };
      data[key] = encoded;
    }
    if (kind.listed && this.refusal && this.refusal.count > faultsBefore) {
      const rest = this.refusal.blameLibrary(value, this.place(depth), faultsBefore);
      if (rest) this.items([rest], '', depth, false);
    }
    this.mark = mark;
    return data;
  }

  private marked(name: string, data: unknown): unknown {
    this.mark = this.newMark(name);
    return data;
  }

  private newMark(name: string): Mark {
    this.size += name.length + 5;
    return [name];
  }

  private grow(bytes: number): void {
    this.size += bytes;
    if (this.size > MAX_BYTES) throw tooLarge();
  }

  private get faults(): Refusal {
    return (this.refusal ??= new Refusal(this.kinds));
  }

  private place(depth = this.ancestors.length): string {
    const step = (key: string | number | undefined): string =>
      key === undefined ? '' : typeof key === 'number' ? `[${key}]` : `.${key}`;
    return `value${this.path.slice(0, depth).map(step).join('')}`;
  }
}
