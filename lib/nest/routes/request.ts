import { LRUCache } from 'lru-cache';
import type { TLSSocket } from 'node:tls';
import { digest } from '../../runtime/store-name.js';
import type { Route } from './route.js';

/** What Express's request and Fastify's have in common. */
export interface Request {
  readonly method: string;
  readonly headers: Record<string, unknown>;
  readonly hostname?: string;
  /** From `X-Forwarded-Proto`, where the application trusts its proxy. */
  readonly protocol?: string;
  readonly socket?: Partial<TLSSocket>;
  readonly user?: unknown;
  /** Under Fastify, the request that middleware sees. */
  readonly raw?: { readonly user?: unknown };
}

/** The names and values of what tells a request from others for its URL, in the order of the names. */
export type Variant = readonly (readonly [name: string, value: unknown])[];

/** The parts of `Forwarded` that `X-Forwarded-For` also has. Its `host` and `proto` remain. */
const ADDRESSES = /(?:^|[;,])\s*(?:for|by)=[^;,]*/gi;

const REMEMBERED_CHARACTERS = 250_000;
/** Its name in a variant. No header has a space in its name. */
export const CERTIFICATE = 'client certificate';

export function isPersonal({ headers, user, raw }: Request): boolean {
  return [headers.authorization, headers.cookie, user, raw?.user].some(
    (sign) => sign !== undefined && sign !== null,
  );
}

/**
 * The key of a URL. The handler and its version are in it because a header may choose them. The
 * protocol is added only for https, so that stored entries of http keep their keys.
 */
export function keyOf({ label, version }: Route, request: Request, url: string): string {
  const { headers, hostname, protocol = 'http' } = request;
  const parts = [headers.host, hostname, url, version];
  if (protocol !== 'http') parts.push(protocol);
  return `${label} ${JSON.stringify(parts)}`;
}

/**
 * Middleware can hand any header to the handler through async context, where nothing shows it. So
 * every header counts, unless it is `ignored` and nothing shows that it is `used`.
 */
export function variantOf(
  request: Request,
  used: readonly string[],
  ignored: ReadonlySet<string>,
): Variant {
  const { headers, protocol, socket } = request;
  const variant: [string, unknown][] = [];
  for (const name of Object.keys(headers)) {
    let value = headers[name];
    if (!used.includes(name)) {
      if (ignored.has(name) || name === 'host') continue;
      if (name === 'x-forwarded-proto' && value === protocol) continue;
      if (name === 'forwarded' && !(value = String(value).replace(ADDRESSES, ''))) continue;
    }
    variant.push([name, value]);
  }
  const certificate = socket?.authorized && socket.getPeerCertificate?.().fingerprint256;
  if (certificate) variant.push([CERTIFICATE, certificate]);
  return variant.sort(([one], [other]) => (one < other ? -1 : 1));
}

/**
 * Makes the key of each variant of a URL. A header may hold a secret, and keys appear in events and
 * in Redis, so they get only a hash. Recent hashes are remembered, as one costs a fifth of a hit.
 */
export function variantKeys(): (key: string, variant: Variant) => string {
  const hashes = new LRUCache<string, string>({
    maxSize: REMEMBERED_CHARACTERS,
    sizeCalculation: (hash, text) => hash.length + text.length,
    memoMethod: (text) => digest(text),
  });
  return (key, variant) =>
    variant.length === 0 ? key : `${key} ${hashes.memo(JSON.stringify(variant))}`;
}
