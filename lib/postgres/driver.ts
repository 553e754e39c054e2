import type { EventEmitter } from 'node:events';
import { createRequire } from 'node:module';
import type { PostgresDriver } from '../options/postgres.js';

/** As much of a `pg` client as is used here. */
export interface Client {
  /** Emits the server's messages. The native client has none. */
  readonly connection?: EventEmitter;
  getTransactionStatus?(): string | null;
}

export interface Result {
  readonly command: string | null;
  readonly fields: readonly { readonly format: string }[];
  readonly rows: readonly (readonly unknown[])[];
}

export type Method = (...args: unknown[]) => unknown;

/** Stands between a caller and a method of `pg`. `proceed` calls the method. */
export type Interceptor = (self: object, args: unknown[], proceed: Method) => unknown;

/** Holds the methods of a prototype as they were before they were intercepted. */
const ORIGINALS = Symbol.for('nestjs-cache-guard:pg-originals');
type Prototype = Record<string, Method> & { [ORIGINALS]?: Record<string, Method> };

/** Intercepts a method of a class, once for the process. */
export function intercept(type: { prototype: unknown }, name: string, by: Interceptor): void {
  let owner = type.prototype as Prototype;
  // `pg.Pool` only inherits its methods.
  while (!Object.hasOwn(owner, name)) owner = Object.getPrototypeOf(owner) as Prototype;
  if (!Object.hasOwn(owner, ORIGINALS)) Object.defineProperty(owner, ORIGINALS, { value: {} });
  if (owner[ORIGINALS]![name]) return;
  const original = (owner[ORIGINALS]![name] = owner[name]!);
  owner[name] = function (this: object, ...args: unknown[]): unknown {
    return by(this, args, (...given) => original.apply(this, given));
  };
}

/** `Client.query` as it was before it was intercepted. */
export function plainQuery(client: object): Method {
  return (client as Prototype)[ORIGINALS]!.query!;
}

export function isClient(value: unknown): boolean {
  return typeof value === 'object' && value !== null && ORIGINALS in value;
}

/** The copies of `pg` that the process has loaded. An ORM may bring its own. */
export function loadedDrivers(): PostgresDriver[] {
  const { cache } = createRequire(process.execPath);
  return Object.keys(cache)
    .filter((path) => /[\\/]node_modules[\\/]pg[\\/]lib[\\/]index\.js$/.test(path))
    .map((path) => cache[path]?.exports as PostgresDriver)
    .filter((driver) => typeof driver?.Client === 'function');
}

/** The application's type parsers must not change what the library reads. */
export const AS_TEXT = { types: { getTypeParser: () => String }, rowMode: 'array' };

/** Runs a query of the library's own, unseen by interceptors, and gives its first row. */
export function ask(client: Client, text: string): Promise<(string | null)[]> {
  return new Promise((resolve, reject) => {
    plainQuery(client).call(client, { text, ...AS_TEXT }, (error: unknown, result: Result) =>
      error ? reject(error) : resolve(result.rows[0] as (string | null)[]),
    );
  });
}
