import { prototypeOf } from '../runtime/objects.js';
import type { CacheType, TypeCodec } from './cache-type.interface.js';
import { classOf, isCodec, LISTED } from './value-types.js';

/** One line of `types`. */
export interface ListedType {
  /** What marks its instances in a payload. */
  readonly kind: string;
  readonly prototype: object;
  readonly codec: TypeCodec | undefined;
}

const indexes = new WeakMap<readonly CacheType[], TypeIndex>();

/** Finds a class in `types` at once: the list may hold every entity of an application. */
export class TypeIndex {
  private static readonly EMPTY = new TypeIndex([]);
  readonly hasCodecs: boolean;
  private readonly byKind = new Map<string, ListedType>();
  private readonly byPrototype = new Map<object | null, ListedType>();
  private readonly length: number;

  private constructor(types: readonly CacheType[]) {
    this.length = types.length;
    this.hasCodecs = types.some(isCodec);
    // Backwards, so that the first of two lines for a class wins.
    for (const type of types.toReversed()) {
      const listed = {
        kind: LISTED + type.name,
        prototype: classOf(type).prototype as object,
        codec: isCodec(type) ? type : undefined,
      };
      this.byKind.set(listed.kind, listed);
      this.byPrototype.set(listed.prototype, listed);
    }
  }

  static of(types: readonly CacheType[]): TypeIndex {
    if (types.length === 0) return TypeIndex.EMPTY;
    let index = indexes.get(types);
    if (index?.length !== types.length) indexes.set(types, (index = new TypeIndex(types)));
    return index;
  }

  ofKind(kind: string): ListedType | undefined {
    return this.byKind.get(kind);
  }

  ofInstance(instance: object): ListedType | undefined {
    return this.byPrototype.get(prototypeOf(instance));
  }
}
