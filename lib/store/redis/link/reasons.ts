import { CacheUnavailableError } from '../../../errors.js';

// What the errors of Redis and ioredis mean. They differ by version, and carry no codes.

export const CLOSED = 'The application has closed.';

/** What a script rejects with when the server does not have it. */
export const NO_SCRIPT = new Error('The server does not have this script yet.');

/** The reason of a command that stayed unanswered while its server answered later ones. */
export const OVERTAKEN = 'A command was lost or redirected, and got no answer in time.';

/** The reason of a command that lost its connection too often to be sent once more. */
export const CUT =
  'The connection closed each time that a command was sent. A value may be too large: check `client-output-buffer-limit` and `client-query-buffer-limit`.';

/** The reason of a read that waited too long behind commands that are being answered. */
export const SATURATED =
  'The link to Redis is saturated, so reads go without it. Look for large or very many values, and give the hot ones a `memoryTtl`.';

/** The reason of a read whose server could not be checked for lost evictions. */
export const UNCHECKED =
  'A reply was not used, as its server could not be checked for lost evictions. The user needs `+eval +evalsha +mget +time`.';

/** Starts the reason of a command that would have run on the wrong database. */
export const NOT_SELECTED = 'Redis has not selected database';

/** The replies of a server that cannot serve anyone now, or is no longer the right one to ask. */
const OUTAGE = /\b(LOADING|BUSY|CLUSTERDOWN|MOVED|NOAUTH|WRONGPASS|DENIED)\b|max number of clients/;
/** The replies of a server that another may have replaced, and that then hears of no eviction. */
export const REPLACED = /\b(READONLY|MASTERDOWN|NOREPLICAS)\b/;
const DENIED = /\bNOPERM\b|can't (run|access|publish)|\bACL failure|unknown (redis )?command/i;

/** The mistake of a plain client on a Cluster. */
export const ONE_OF_SEVERAL =
  'This Redis is one of several nodes of a Cluster. Give an ioredis `Cluster` as `redis`.';

const MISTAKES: readonly (readonly [RegExp, string])[] = [
  [
    /\b(WRONGPASS|NOAUTH)\b|invalid password/,
    'Redis refused the credentials. Check the user name and password.',
  ],
  [
    /DB index is out of range|SELECT is not allowed/,
    'Redis has no database of that number. Check `db`, or the path of the URL.',
  ],
  [/^MOVED /, ONE_OF_SEVERAL],
  [
    /cluster support disabled/,
    'This Redis is no Cluster. Give its URL, or an ioredis `Redis`, as `redis`.',
  ],
];

/** Redis quotes the arguments of a command that it does not know, and one may be a password. */
export function reasonOf(error: unknown): string {
  const { lastNodeError } = error as { lastNodeError?: Error };
  const source = error instanceof CacheUnavailableError ? error.cause : (lastNodeError ?? error);
  return messageOf(source as Error).replace(/,? with args beginning with.*/s, '');
}

/** For a host with several addresses, Node gives an error with no message, and one for each in it. */
function messageOf({ message, errors }: Error & { errors?: Error[] }): string {
  return message || (errors?.map(messageOf).join('; ') ?? '');
}

/** Redis begins its errors with a word in capitals. The rest are the client's, or ours. */
export function isFromServer(reason: string): boolean {
  return /^[A-Z]{3,} /.test(reason);
}

/** Whether the server, or a proxy in front of it, answered with this error. */
export function isReply(error: unknown): boolean {
  return (error as Error).name === 'ReplyError';
}

/**
 * - `isolated`: it concerns one command, or one slot that is being moved. The server is well.
 * - `refusal`: the server does not take the command, but its reads can still be believed.
 * - `unknown`: an error reply that says nothing known about the server.
 */
export type Fault = 'no-script' | 'isolated' | 'refusal' | 'unknown' | 'outage';

export function faultOf(error: unknown, isConnected: boolean): Fault {
  const reason = reasonOf(error);
  // A Cluster client that has no retries left puts its own words before the server's.
  if (/(^|Last error: ReplyError: )NOSCRIPT /.test(reason)) return 'no-script';
  // It retries at a random node, so it can give up on a MOVED after a move or a death alike.
  if (/^Too many Cluster redirections.*\bMOVED\b/.test(reason)) {
    return isConnected ? 'isolated' : 'outage';
  }
  if (reason === OVERTAKEN || reason === SATURATED || reason.endsWith(CUT)) return 'isolated';
  if (/\b(TRYAGAIN|ASK|CROSSSLOT)\b/.test(reason)) return 'isolated';
  if (reason.startsWith(NOT_SELECTED)) return 'outage';
  if (/\b(OOM|MISCONF)\b/.test(reason) || isDenied(reason)) return 'refusal';
  const isKnown = OUTAGE.test(reason) || REPLACED.test(reason) || mistakeIn(reason);
  return isReply(error) && !isKnown ? 'unknown' : 'outage';
}

/** The user's ACL does not allow the command, or the server has it switched off. */
export function isDenied(reason: string): boolean {
  return DENIED.test(reason);
}

/** The fix, if waiting will not help. */
export function mistakeIn(reason: string): string | undefined {
  return MISTAKES.find(([pattern]) => pattern.test(reason))?.[1];
}
