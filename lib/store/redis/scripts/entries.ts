import { LEDGER_HELPERS } from './ledger.js';
import { script } from './script.js';

/** KEYS: entry, lock, stamp, ledger. Returns 0, or the time if it came too late and did nothing. */
export const SET = script(
  LEDGER_HELPERS,
  `
local channel, extent, name, id, deadline, keepFor, text = unpack(ARGV)
if now() > tonumber(deadline) then return now() end
put(KEYS[1], text, keepFor)
redis.call('DEL', KEYS[2])
evict(name, extent, KEYS[3], KEYS[4])
publish(channel, 'evicted', id)
return 0
`,
);

/** KEYS: stamp, ledger; for a key's name, its entry and its lock before those. */
export const EVICT = script(
  LEDGER_HELPERS,
  `
-- Only the header is read and written, so a large value costs no more than a small one.
local function expire(key, prefix)
  local header = redis.pcall('GETRANGE', key, 0, 63)
  local expiresAt = type(header) == 'string' and string.match(header, '^cg1|' .. string.rep('%x', 32) .. '|[01]|(%d+)|')
  if not expiresAt then return redis.call('DEL', key) end
  local digits = string.format('%0' .. #expiresAt .. '.0f', math.min(tonumber(expiresAt), now()))
  redis.call('SETRANGE', key, 4, prefix .. uniqueEnd() .. '|1|' .. digits)
end

local channel, extent, action, prefix = args(4)
return each(function()
  local name, id = args(2)
  if id ~= '' then
    local entryKey, lockKey = keys(2)
    -- The next load need not wait for one whose result can no longer be stored.
    redis.call('DEL', lockKey, action == 'evict' and entryKey or lockKey)
    if action == 'expire' then expire(entryKey, prefix) end
  end
  evict(name, extent, keys(2))
  if id ~= '' then publish(channel, 'evicted', id) else publish(channel, 'tag-evicted', name) end
end)
`,
);

/** KEYS: any, to choose a server. */
export const NOTIFY = script(`publish(unpack(ARGV))`);

/** KEYS: a record. With no ARGV it only reads. */
export const RECORD = script(`
local from, to, keepFor = unpack(ARGV)
local text = get(KEYS[1]) or ''
if text ~= from then return text end
-- Once a script has written, OOM does not stop it.
redis.call('DEL', KEYS[1])
put(KEYS[1], to, keepFor)
return to
`);

/**
 * KEYS: a scratch key. Returns the time and, if asked to write, why that failed. A user who may not
 * keep the ledger must store nothing, and learns here which commands are missing.
 */
export const PROBE = script(`
if ARGV[1] ~= 'write' then return {now(), ''} end
local refusal = redis.pcall('SET', KEYS[1], '', 'PX', 1).err
if refusal then return {now(), refusal} end
local denied = ''
for _, trial in ipairs({
  {'zadd', 0, ''}, {'zmscore', ''}, {'zrange', 0, 0}, {'zrem', ''}, {'zremrangebyscore', 0, 0},
  {'getrange', 0, 0}, {'setrange', 0, ''},
}) do
  local reply = redis.pcall(trial[1], KEYS[1], unpack(trial, 2))
  local problem = type(reply) == 'table' and reply.err
  if problem and not string.find(problem, 'WRONGTYPE') then denied = denied .. ' +' .. trial[1] end
end
return {now(), denied ~= '' and 'NOPERM Add to the ACL of this user:' .. denied or ''}
`);

/** MGET as a script, which a Cluster client always sends to a primary. */
export const READ = `return redis.call('MGET', unpack(KEYS))`;
