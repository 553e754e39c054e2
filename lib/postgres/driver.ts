import type { EventEmitter } from 'node:events';
import type { PostgresDriver } from '../options/postgres.js';

/** As much of a `pg` client as is used here. */
export interface Client {
  /** Emits the server's messages. The native client has none. */
  readonly connection?: EventEmitter;
  getTransactionStatus?(): string | null;
}

export interface Result {
  readonly command: string | null;
  readonly fields: readonly unknown[];
  readonly rows: readonly (readonly unknown[])[];
}

export type Method = (...args: unknown[]) => unknown;

/** Stands between a caller and a method of `pg`. `proceed` calls the method. */
export type Interceptor = (self: object, args: unknown[], proceed: Method) => unknown;

interface Hook {
  readonly original: Method;
  readonly interceptors: Set<Interceptor>;
}

// Kept on the prototype, as several applications in a process may share one driver, and close in
// any order.
const HOOK = Symbol.for('nestjs-cache-guard:pg-hook');

function hookOf(prototype: object, name: string): Hook {
  const methods = prototype as Record<string, Method> & { [HOOK]?: Hook };
  const existing = Object.hasOwn(methods, HOOK) && methods[HOOK];
  if (existing) return existing;
  const hook: Hook = { original: methods[name] as Method, interceptors: new Set() };
  Object.defineProperty(methods, HOOK, { value: hook });
  methods[name] = function (this: object, ...args: unknown[]): unknown {
    let call: Method = (...given) => hook.original.apply(this, given);
    for (const interceptor of hook.interceptors) {
      const proceed = call;
      call = (...given) => interceptor(this, given, proceed);
    }
    return call(...args);
  };
  return hook;
}

/** The prototype that defines a method. `pg.Pool` only inherits `connect`. */
function ownerOf(prototype: object, name: string): object {
  const parent = Object.getPrototypeOf(prototype) as object | null;
  return Object.hasOwn(prototype, name) || !parent ? prototype : ownerOf(parent, name);
}

/** Intercepts `Client.query` and `Pool.connect`, until the returned function is called. */
export function intercept(
  drivers: readonly PostgresDriver[],
  interceptors: { query: Interceptor; connect: Interceptor },
): () => void {
  const added = drivers.flatMap(({ Client, Pool }) =>
    (
      [
        [Client, 'query'],
        [Pool, 'connect'],
      ] as const
    ).map(([{ prototype }, name]) => {
      const hook = hookOf(ownerOf(prototype as object, name), name);
      hook.interceptors.add(interceptors[name]);
      return () => hook.interceptors.delete(interceptors[name]);
    }),
  );
  return () => added.forEach((remove) => remove());
}

/** `Client.query` as it was before it was intercepted. */
export function plainQuery(client: object): Method {
  return (client as { [HOOK]: Hook })[HOOK].original;
}

/** The application's type parsers must not change what the library reads. */
const AS_TEXT = { getTypeParser: () => String };

/** Runs a query of the library's own, unseen by interceptors, and gives its first column. */
export function ask(client: Client, text: string, values?: unknown[]): Promise<(string | null)[]> {
  return new Promise((resolve, reject) => {
    // The extended protocol takes one statement only, so a plan can never run a second one.
    const config = { text, values, types: AS_TEXT, rowMode: 'array', queryMode: 'extended' };
    plainQuery(client).call(client, config, (error: unknown, result: Result) =>
      error ? reject(error) : resolve(result.rows.map(([value]) => value as string | null)),
    );
  });
}
