import { CacheUnavailableError } from '../errors.js';
import { isDenied, reasonOf } from '../store/redis/reasons.js';

export const EXIT = { failed: 1, usage: 2, emptyNamespace: 3 } as const;

/** Ends the command with one line and an exit code. */
export class Failure extends Error {
  constructor(
    message: string,
    readonly exitCode: number = EXIT.failed,
  ) {
    super(message);
  }
}

export function usage(message: string): Failure {
  return new Failure(message, EXIT.usage);
}

const HINTS: readonly (readonly [RegExp, string])[] = [
  [/self.signed|unable to (verify|get)/, 'For a private certificate authority, give --ca.'],
  [/certificate required/, 'Give --cert and --cert-key.'],
  [/wrong version number|before secure TLS/, 'For a server without TLS, write redis://.'],
  [/ECONNRESET|Connection is closed/, 'For a server with TLS, write rediss://.'],
  [/\bREADONLY\b/, 'Give the URL of the primary.'],
];

export function explain(error: unknown): Failure {
  if (error instanceof Failure) return error;
  const reason = reasonOf(error).replace(/\s+/g, ' ').trim();
  if (!(error instanceof CacheUnavailableError)) {
    return new Failure(reason.replace(/^CacheGuardModule: /, ''));
  }
  const said = reason.replace(/\.?$/, '.');
  if (isDenied(reason)) {
    return new Failure(`Redis refused: ${said} Check --namespace, and the user's ACL.`);
  }
  const hint = HINTS.find(([pattern]) => pattern.test(reason))?.[1] ?? '';
  return new Failure(`Redis is unavailable: ${said} ${hint}`.trim());
}
