import type { Type } from '@nestjs/common';

// Nest's own metadata, which it does not export. Each parameter is under `type:index`, and the
// type is a number unless `createParamDecorator` made the decorator.
const PARAMETERS = '__routeArguments__';
const CUSTOM = '__customRouteArgs__';
const [RESPONSE, NEXT, HEADERS] = ['1', '2', '6'];
const PERSONAL: Record<string, string | undefined> = {
  0: '@Req()',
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
  /** A decorator whose value may differ between requests with one URL and the same headers. */
  readonly personal: string | undefined;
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
  const personal = (type: string): string | undefined =>
    type.includes(CUSTOM) ? 'a custom parameter decorator' : PERSONAL[type];
  return {
    takesResponse: types.includes(RESPONSE) || types.includes(NEXT),
    headers,
    personal: types.map(personal).find(Boolean),
  };
}
