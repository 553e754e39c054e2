import type { Type } from '@nestjs/common';

// Nest's own metadata, which it does not export. Each parameter is under `type:index`, and the
// type is a number unless `createParamDecorator` made the decorator.
const PARAMETERS = '__routeArguments__';
const CUSTOM = '__customRouteArgs__';
const [REQUEST, RESPONSE, NEXT, HEADERS] = ['0', '1', '2', '6'];
const PERSONAL: Record<string, string | undefined> = {
  3: '@Body()',
  6: '@Headers()',
  7: '@Session()',
  8: '@UploadedFile()',
  9: '@UploadedFiles()',
  11: '@Ip()',
  12: '@RawBody()',
};

/** What a handler's parameters show that it takes, besides the URL. */
export interface Inputs {
  /** It has `@Res()` or `@Next()`, and so may answer by itself. */
  readonly takesResponse: boolean;
  /** The request headers that it takes by name, in lower case. */
  readonly headers: readonly string[];
  /** A decorator whose value differs between the clients of one URL. */
  readonly personal: string | undefined;
  /** A decorator that does not show which part of the request it reads. */
  readonly opaque: string | undefined;
}

export function inputsOf(controller: Type, method: string): Inputs {
  const parameters = (Reflect.getMetadata(PARAMETERS, controller, method) ?? {}) as Record<
    string,
    { data?: unknown }
  >;
  const headers: string[] = [];
  const types: string[] = [];
  for (const [key, { data }] of Object.entries(parameters)) {
    const type = key.slice(0, key.lastIndexOf(':'));
    if (type === HEADERS && data && typeof data === 'string') headers.push(data.toLowerCase());
    else types.push(type);
  }
  const custom = types.some((type) => type.includes(CUSTOM));
  return {
    takesResponse: types.includes(RESPONSE) || types.includes(NEXT),
    headers: headers.sort(),
    personal: types.map((type) => PERSONAL[type]).find(Boolean),
    opaque: types.includes(REQUEST)
      ? '@Req()'
      : custom
        ? 'a custom parameter decorator'
        : undefined,
  };
}
