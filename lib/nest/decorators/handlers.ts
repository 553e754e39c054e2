// Nest's own metadata, which it does not export.
const HTTP_METHOD = 'method';
const SSE = '__sse__';
const PARAMETERS = '__routeArguments__';
const PASSTHROUGH = '__responsePassthrough__';
/** The parameter types of `@Res()` and `@Next()`. */
const WRITES_RESPONSE = /^[12]:/;

/** Why a cached result cannot stand in for a run of this method, and the fix; if it cannot. */
export function whyUncacheable(prototype: object, name: string | symbol): string | undefined {
  const handler = Reflect.get(prototype, name) as object;
  // GraphQL gives the same parameter types to `@Context()` and `@Info()`.
  if (!Reflect.hasMetadata(HTTP_METHOD, handler)) return undefined;
  if (Reflect.getMetadata(SSE, handler)) {
    return 'an @Sse() handler sends many events, and a cache keeps one. Cache a method that it calls.';
  }
  const metadata = (key: string): unknown => Reflect.getMetadata(key, prototype.constructor, name);
  const parameters = Object.keys(metadata(PARAMETERS) ?? {});
  if (metadata(PASSTHROUGH) || !parameters.some((type) => WRITES_RESPONSE.test(type))) {
    return undefined;
  }
  return (
    'with @Res() or @Next() the handler sends the response itself, so a hit would send none. ' +
    'Return the body and use @Res({ passthrough: true }), or cache a method that it calls.'
  );
}
