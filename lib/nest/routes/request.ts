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

/**
 * Headers that say how a request travelled, and not what it asks for. The names are exact: a
 * prefix would also match a header that carries a tenant, as `baggage` and `x-forwarded-host` can.
 */
export const NEUTRAL_HEADERS: ReadonlySet<string> = new Set(
  [
    // The connection, and what the server does after the handler.
    ':method :path connection keep-alive te priority content-length accept-encoding',
    'cache-control pragma if-none-match if-modified-since',
    // Browsers and tools.
    'user-agent referer dnt sec-gpc upgrade-insecure-requests purpose sec-purpose postman-token',
    'sec-fetch-dest sec-fetch-mode sec-fetch-site sec-fetch-user sec-fetch-storage-access',
    'sec-ch-ua sec-ch-ua-mobile sec-ch-ua-platform',
    // Proxies.
    'via cdn-loop x-forwarded-for x-original-forwarded-for x-real-ip x-client-ip true-client-ip',
    'cf-connecting-ip fastly-client-ip fly-client-ip x-azure-clientip x-azure-socketip',
    'x-envoy-external-address x-envoy-attempt-count x-envoy-expected-rq-timeout-ms',
    'x-request-start x-queue-start',
    // Request ids.
    'x-request-id request-id x-correlation-id correlation-id x-amz-cf-id cf-ray fly-request-id',
    'x-azure-ref x-arr-log-id x-varnish x-vercel-id',
    // Traces.
    'traceparent tracestate x-amzn-trace-id x-cloud-trace-context uber-trace-id sentry-trace',
    'b3 x-b3-traceid x-b3-spanid x-b3-parentspanid x-b3-sampled x-b3-flags newrelic',
    'x-datadog-trace-id x-datadog-parent-id x-datadog-sampling-priority x-datadog-origin',
    'x-datadog-tags elastic-apm-traceparent',
  ].flatMap((names) => names.split(' ')),
);

/** So many requests in a row, each with a value of its own, show that a header never repeats. */
const EVIDENCE = 20;
/** Clients choose the names. */
const MAX_HEADERS = 64;

/** Finds the request headers that keep one route from ever hitting, such as an unknown request id. */
export class ChangingHeaders {
  /** The hashes of the values that each header has had since it last repeated one. */
  private readonly values = new LRUCache<string, Set<string>>({ max: MAX_HEADERS });

  /** The request shared an entry or a load, so another has had the same values. */
  repeated(variant: Variant): void {
    if (this.values.size > 0) for (const [name] of variant) this.values.delete(name);
  }

  /** The request ran its handler. Returns the headers that are now known to change every time. */
  loaded(variant: Variant): string[] {
    const changing: string[] = [];
    for (const [name, value] of variant) {
      const hash = digest(String(value));
      const known = this.values.get(name);
      const values = known && !known.has(hash) ? known : new Set<string>();
      this.values.set(name, values.add(hash));
      if (values.size < EVIDENCE) continue;
      this.values.delete(name);
      if (name !== CERTIFICATE) changing.push(name);
    }
    return changing;
  }
}
