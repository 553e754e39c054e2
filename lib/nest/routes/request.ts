import { createHash } from 'node:crypto';
import type { Route } from './route.js';

/** What Express's request and Fastify's have in common. */
export interface Request {
  readonly method: string;
  readonly headers: Record<string, unknown>;
  readonly hostname?: string;
  /** From `X-Forwarded-Proto`, where the application trusts its proxy. */
  readonly protocol?: string;
  readonly user?: unknown;
  /** Under Fastify, the request that middleware sees. */
  readonly raw?: { readonly user?: unknown };
}

export function isPersonal({ headers, user, raw }: Request): boolean {
  return [headers.authorization, headers.cookie, user, raw?.user].some(
    (sign) => sign !== undefined && sign !== null,
  );
}

/**
 * The handler and its version are in the key because a header may choose them. The protocol and
 * the headers that the handler takes are added only where a request has them: the key of a plain
 * http request must stay the same text in every version that shares a Redis.
 */
export function keyOf({ label, version, inputs }: Route, request: Request, url: string): string {
  const { headers, hostname, protocol = 'http' } = request;
  const parts = [headers.host, hostname, url, version];
  if (protocol !== 'http') parts.push(protocol);

  const taken = inputs.headers.filter((name) => headers[name] !== undefined);
  if (taken.length > 0) {
    // A header may hold a secret, and keys appear in events and in Redis.
    const text = JSON.stringify(taken.map((name) => [name, headers[name]]));
    parts.push({ headers: createHash('sha256').update(text).digest('base64url') });
  }
  return `${label} ${JSON.stringify(parts)}`;
}
