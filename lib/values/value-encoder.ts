import { CacheConfigError } from '../errors.js';
import { builtInOf, type Fields, prototypeOf } from '../runtime/objects.js';
import type { CacheType } from './cache-type.interface.js';
import { losesState } from './lost-state.js';
import { explainRefusal } from './refusal.js';
import { TypeIndex } from './type-index.js';
import { extraKeyOf, keysAndValuesOf, type Mark, MAX_BYTES, MAX_DEPTH } from './value-types.js';

/** Throws if the value could not be restored exactly, and says all that must change. */
export function encodeValue(value: unknown, types: readonly CacheType[]): string {
  const encoder = new ValueEncoder(value, TypeIndex.of(types));
  const data = encoder.encode(value);
  return JSON.stringify(encoder.mark ? [data, encoder.mark] : [data]);
}

export function tooLarge(): CacheConfigError {
  return new CacheConfigError('The value is over 16 MiB. Cache it in smaller parts.');
}

/** Turns one value into JSON data and marks. A part that is JSON data already is not copied. */
class ValueEncoder {
  /** The mark of the value that `encode` last returned. */
  mark: Mark | undefined;
  private readonly ancestors: object[] = [];
  private size = 0;

  constructor(
    private readonly whole: unknown,
    private readonly types: TypeIndex,
  ) {}

  encode(value: unknown): unknown {
    this.mark = undefined;
    if (typeof value === 'string') {
      this.grow(value.length + 2);
      return value;
    }
    this.grow(2);
    if (typeof value === 'number') {
      if (Object.is(value, -0)) return this.marked('number', '-0');
      return Number.isFinite(value) ? value : this.marked('number', String(value));
    }
    if (typeof value === 'boolean' || value === null) return value;
    if (typeof value === 'object') return this.nested(value);
    if (typeof value === 'bigint') return this.marked('bigint', String(value));
    if (value === undefined) return this.marked('undefined', null);
    throw this.refuse();
  }

  private nested(value: object): unknown {
    if (this.ancestors.includes(value)) throw this.refuse();
    if (this.ancestors.push(value) > MAX_DEPTH) {
      throw new CacheConfigError(`The value is nested over ${MAX_DEPTH} deep. Flatten it.`);
    }
    const data = this.object(value);
    this.ancestors.pop();
    return data;
  }

  private object(value: object): unknown {
    const listed = this.types.ofInstance(value);
    if (listed) {
      const { kind, codec } = listed;
      if (codec) return this.items(kind, [codec.encode(value)]);
      const keys = Object.keys(value);
      if (losesState(value, keys.length)) throw this.refuse();
      return this.fields(kind, value as Fields, keys);
    }
    const kind = builtInOf(value);
    switch (kind) {
      case 'Object':
        return this.fields(
          prototypeOf(value) ? '' : 'dictionary',
          value as Fields,
          Object.keys(value),
        );
      case 'Array':
        return this.array(value as unknown[]);
      case 'Date':
        return this.marked(kind, (value as Date).getTime());
      case 'Set':
        return this.items(kind, [...(value as Set<unknown>)]);
      case 'Map':
        return this.items(kind, keysAndValuesOf(value as Map<unknown, unknown>));
      case 'Buffer':
      case 'Uint8Array': {
        const { buffer, byteOffset, byteLength } = value as Uint8Array;
        this.grow(byteLength);
        return this.marked(kind, Buffer.from(buffer, byteOffset, byteLength).toString('base64'));
      }
      default:
        throw this.refuse();
    }
  }

  private array(value: unknown[]): unknown[] {
    const data = this.items('', value);
    if (extraKeyOf(value) !== undefined) throw this.refuse();
    return data;
  }

  private items(kind: string, items: unknown[]): unknown[] {
    let mark: Mark | undefined = kind ? [kind] : undefined;
    const data: unknown[] = [];
    for (let index = 0; index < items.length; index++) {
      data.push(this.encode(items[index]));
      if (this.mark) (mark ??= [kind]).push(index, this.mark);
    }
    this.mark = mark;
    return data;
  }

  private fields(kind: string, value: Fields, keys: string[]): Fields {
    let mark: Mark | undefined = kind ? [kind] : undefined;
    // `JSON.stringify` would call `toJSON`, which a copy of the fields does not have.
    let data = 'toJSON' in value || kind === 'dictionary' ? { ...value } : value;
    for (const key of keys) {
      this.size += key.length;
      const field = data[key];
      const encoded = this.encode(field);
      if (this.mark) (mark ??= [kind]).push(key, this.mark);
      if (encoded === field) continue;
      if (data === value) data = { ...value };
      data[key] = encoded;
    }
    this.mark = mark;
    return data;
  }

  private marked(kind: string, data: unknown): unknown {
    this.mark = [kind];
    return data;
  }

  /** Counts a lower bound of the size, so that a huge value is refused before it is all walked. */
  private grow(bytes: number): void {
    this.size += bytes;
    if (this.size > MAX_BYTES) throw tooLarge();
  }

  private refuse(): CacheConfigError {
    return new CacheConfigError(explainRefusal(this.whole, this.types));
  }
}
