import { CacheUnavailableError } from '../errors.js';
import { isFromServer, reasonOf } from '../store/redis/link/reasons.js';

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
  [/ECONNRESET|Connection is closed/, 'A server is down, or it needs TLS (rediss://).'],
  [/ETIMEDOUT/, 'Check the address, and whether the server has TLS.'],
  [/unknown command/, "If the URL is a Sentinel's, give --sentinel."],
  [/'cluster/, 'On a Cluster, the user needs +cluster|slots and +cluster|info.'],
  [/\bNOPERM\b/, "Check --namespace, --key-prefix and the user's ACL."],
  [/\bREADONLY\b/, 'Give the URL of the primary.'],
];

export function explain(error: unknown): Failure {
  if (error instanceof Failure) return error;
  const reason = reasonOf(error).replace(/\s+/g, ' ').trim();
  if (!(error instanceof CacheUnavailableError)) {
    return new Failure(reason.replace(/^CacheGuardModule: /, ''));
  }
  const said = reason.replace(/\.?$/, '.');
  const hint = HINTS.find(([pattern]) => pattern.test(reason))?.[1] ?? '';
  const what = isFromServer(reason) ? 'Redis refused' : 'Redis is unavailable';
  return new Failure(`${what}: ${said} ${hint}`.trim());
}
