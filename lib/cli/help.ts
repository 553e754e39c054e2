export const HELP = `Look at and evict what nestjs-cache-guard holds in Redis.

Usage: cache-guard <command> [options]

Commands:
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
