import { Redis } from 'ioredis';
import { readFileSync } from 'node:fs';
import { parseArgs } from 'node:util';
import * as parse from '../options/parsers.js';
import { namespace, redisSource } from '../options/settings.js';
import { IN_PROCESS } from '../store/redis/redis-source.js';
import type { Server } from './connect.js';
import { EXIT, Failure } from './terminal.js';

export const HELP = `Look at and evict what nestjs-cache-guard holds in Redis.

Usage: cache-guard <command> [options]

Commands:
  report               Ask the running processes what each method saves, and what evicts it
  keys [prefix]        List the keys that start with this text, in all scopes or in one
  inspect <key>...     Show an entry's state, age, size and tags, but never its value
  evict <key>...       Remove entries, and overrule their loads in flight
  expire <key>...      Mark entries stale, so that 'logical-expire' refreshes them
  evict-tag <tag>...   Evict every entry that has the tag, in all scopes
  evict-calls <Class.method> [argument]...
                       Evict the calls that begin with these arguments (text or JSON), of a
                       method with default keys
  clear                Evict every entry of the namespace, in all scopes
  sql [table]...       Print the migration that lets the cache follow these PostgreSQL tables,
                       or all of the current schema. With --down, the way back
  lag                  Show how far the cache is behind PostgreSQL

Options:
  --redis <url>        redis://[user:password@]host[:port][/db], or rediss:// for TLS.
                       For a Cluster, any of its nodes. Default: REDIS_URL
  --namespace <name>   The module's namespace. Default: cg
  --key-prefix <text>  The keyPrefix of the application's Redis client
  --scope <scope>      The scope of the keys
  --json               Print one JSON object a line
  --yes                Do not ask before clear
  --timeout <time>     How long Redis may stay silent. Default: 5s
  --wait <time>        How long report waits for one more answer. Default: 1s
  --ca <file>          Trust this certificate authority (PEM)
  --cert <file>        The client's certificate (PEM), with
  --cert-key <file>    its private key
  --sentinel <name>    The URL's host is a Sentinel that watches this primary.
                       Its own password, if it has one: REDIS_SENTINEL_PASSWORD
  --help               Show this text

A <key> may also be a whole line of keys, with its quotes, scope or hash:
  cache-guard keys product: | xargs -r -d '\\n' cache-guard evict
Put -- before a key that starts with a dash.

Exit codes: 0 done, 1 failed, 2 bad argument, 3 the namespace holds no entries.`;

const [TEXT, FLAG] = [{ type: 'string' }, { type: 'boolean' }] as const;
const OPTIONS = {
  redis: TEXT,
  namespace: TEXT,
  'key-prefix': TEXT,
  scope: TEXT,
  timeout: TEXT,
  wait: TEXT,
  ca: TEXT,
  cert: TEXT,
  'cert-key': TEXT,
  sentinel: TEXT,
  down: FLAG,
  json: FLAG,
  yes: { ...FLAG, short: 'y' },
  help: { ...FLAG, short: 'h' },
} as const;

const SOME_KEYS = { least: 1, most: Infinity, takes: 'one key or more', hasScope: true };
const COMMANDS = {
  report: { least: 0, most: 0, takes: 'no arguments', hasScope: false },
  keys: { least: 0, most: 1, takes: 'one prefix at most', hasScope: true },
  inspect: SOME_KEYS,
  evict: SOME_KEYS,
  expire: SOME_KEYS,
  'evict-tag': { least: 1, most: Infinity, takes: 'one tag or more', hasScope: false },
  'evict-calls': { least: 1, most: Infinity, takes: 'a method, such as Shop.find', hasScope: true },
  clear: { least: 0, most: 0, takes: 'no keys', hasScope: false },
  lag: { least: 0, most: 0, takes: 'no arguments', hasScope: false },
  sql: { least: 0, most: Infinity, takes: 'tables', hasScope: false },
};

const patience = parse.duration({ min: 100 });

type Given = ReturnType<typeof parseArgs<{ options: typeof OPTIONS; allowPositionals: true }>>;

/** A command line, checked. */
export interface Invocation {
  readonly command: Exclude<keyof typeof COMMANDS, 'sql'>;
  /** Its keys, its tags, its prefix, or its method and arguments. */
  readonly names: string[];
  readonly server: Server;
  readonly namespace: string;
  readonly scope: string | undefined;
  readonly json: boolean;
  readonly yes: boolean;
  /** How long `report` waits for one more answer, in milliseconds. */
  readonly wait: number;
}

/** The one command that needs no server. */
export interface SqlInvocation {
  readonly command: 'sql';
  readonly tables: string[];
  readonly down: boolean;
}

/** Nothing if it asks for help. No error repeats a misplaced argument: it may hold a password. */
export function parseInvocation(
  args: string[],
  env: NodeJS.ProcessEnv,
  canAsk: boolean,
): Invocation | SqlInvocation | undefined {
  const { values, positionals } = split(args);
  const [name = '', ...names] = positionals;
  if (values.help || name === 'help') return undefined;
  if (!args.includes('--') && positionals.some((text) => /^rediss?:\/\//i.test(text))) {
    throw usage('Put --redis before the URL.');
  }
  if (!Object.hasOwn(COMMANDS, name)) {
    throw usage(`Give one of the commands ${Object.keys(COMMANDS).join(', ')}. See --help.`);
  }

  const command = name as keyof typeof COMMANDS;
  const { least, most, takes, hasScope } = COMMANDS[command];
  const { scope, json = false, yes = false } = values;
  if (names.length < least || names.length > most) throw usage(`${command} takes ${takes}.`);
  if (most > 1 && names.includes('')) throw usage(`${command} got an empty argument.`);
  if (scope !== undefined && !hasScope) {
    throw usage(`${command} acts on all scopes, so it takes no --scope.`);
  }
  if (values.wait !== undefined && command !== 'report') throw usage('Only report takes --wait.');
  if (command === 'sql') {
    if (names.some((text) => text.includes('://')))
      throw usage('sql takes tables, and needs no URL.');
    return { command, tables: names, down: values.down ?? false };
  }
  if (values.down) throw usage('Only sql takes --down.');
  if (command === 'clear' && !yes && !canAsk) {
    throw usage('clear asks first, and there is no terminal. Add --yes.');
  }
  return {
    command,
    names: command === 'evict-calls' ? names : [...new Set(names)],
    server: serverOf(values, env),
    namespace: checked(namespace, values.namespace ?? 'cg', '--namespace'),
    scope,
    json,
    yes,
    wait: checked(patience, values.wait ?? '1s', '--wait'),
  };
}

function split(args: string[]): Given {
  const config = { args, options: OPTIONS, allowPositionals: true } as const;
  for (const token of parseArgs({ ...config, strict: false, tokens: true }).tokens) {
    if (token.kind !== 'option' || Object.hasOwn(OPTIONS, token.name)) continue;
    const shown = /^[a-z-]{1,20}$/i.test(token.rawName) ? token.rawName : 'of that name';
    throw usage(`There is no option ${shown}. See --help.`);
  }
  try {
    return parseArgs(config);
  } catch (error) {
    throw usage((error as Error).message.replaceAll('\n', ' '));
  }
}

function serverOf(values: Given['values'], env: NodeJS.ProcessEnv): Server {
  // An empty --redis is an unset variable in a script, and must not lead to another server.
  const given = (values.redis ?? env.REDIS_URL)?.trim();
  if (!given) throw usage('Give the URL of Redis, with --redis or in REDIS_URL.');
  if (given === IN_PROCESS) throw usage(`An '${IN_PROCESS}' cache cannot be reached from outside.`);
  const url = checked(redisSource, given, values.redis ? '--redis' : 'REDIS_URL') as string;

  const [ca, cert, key] = (['ca', 'cert', 'cert-key'] as const).map((option) =>
    readPem(values[option], `--${option}`),
  );
  if (!cert !== !key) throw usage('Give --cert and --cert-key together.');
  if ((ca || cert) && !url.startsWith('rediss:')) throw usage('TLS needs a rediss:// URL.');
  // ioredis reads the URL, so it means here what it means in the application.
  const { options } = new Redis(url, { lazyConnect: true });
  const { host, port, path, family, db, username, password } = options;
  return {
    ...{ host, port, path, family, db, username, password },
    keyPrefix: values['key-prefix'] ?? options.keyPrefix,
    connectTimeout: checked(patience, values.timeout ?? '5s', '--timeout'),
    tls: options.tls ? { ca, cert, key } : undefined,
    name: values.sentinel,
    sentinelPassword: env.REDIS_SENTINEL_PASSWORD,
  };
}

function readPem(path: string | undefined, option: string): string | undefined {
  if (path === undefined) return undefined;
  let text: string;
  try {
    text = readFileSync(path, 'utf8');
  } catch (error) {
    throw usage(`The file of ${option} cannot be read: ${(error as NodeJS.ErrnoException).code}.`);
  }
  if (!text.includes('-----BEGIN ')) throw usage(`The file of ${option} is not in PEM format.`);
  return text;
}

/** Checks a value as the module checks its option. */
function checked<T>(parser: parse.Parser<T>, value: string, option: string): T {
  try {
    return parser(value, { owner: '', option });
  } catch (error) {
    throw usage((error as Error).message.replace(/^: /, ''));
  }
}

function usage(message: string): Failure {
  return new Failure(message, EXIT.usage);
}
