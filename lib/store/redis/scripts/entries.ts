import { script } from './script.js';

/** KEYS: entry, lock. Returns 0, or the time if it ran past its deadline and did nothing. */
export const SET = script(`
local channel, id, deadline, keepFor, text = unpack(ARGV)
if now() > tonumber(deadline) then return now() end
put(KEYS[1], text, keepFor)
redis.call('DEL', KEYS[2])
publish(channel, 'evicted', id)
return 0
`);

/** KEYS: an entry and its lock, or a tag. */
export const EVICT = script(`
local channel, kind = args(2)
return each(function()
  redis.call('DEL', keys(kind == 'evicted' and 2 or 1))
  publish(channel, kind, args(1))
end)
`);

/** KEYS: entry, lock. The lock goes first: once a script has written, OOM does not stop it. */
export const EXPIRE = script(`
local channel = args(1)
return each(function()
  local entryKey, lockKey = keys(2)
  local id, prefix = args(2)
  redis.call('DEL', lockKey)
  local entry = get(entryKey) or ''
  local expiresAt, rest = string.match(entry, '^cg1|%x+|[01]|(%d+)()|')
  if expiresAt then
    local header = string.format('cg1|%s|1|%.0f', prefix .. stamp(), math.min(expiresAt, now()))
    redis.call('SET', entryKey, header .. string.sub(entry, rest), 'KEEPTTL')
  else
    redis.call('DEL', entryKey)
  end
  publish(channel, 'evicted', id)
end)
`);

/** KEYS: a record. With no ARGV it only reads. */
export const RECORD = script(`
local from, to, keepFor = unpack(ARGV)
local text = get(KEYS[1]) or ''
if text ~= from then return text end
put(KEYS[1], to, keepFor)
return to
`);

/** KEYS: a scratch key. Returns the time and, if asked to write, why that failed. */
export const PROBE = script(`
local reply = ARGV[1] == 'write' and redis.pcall('SET', KEYS[1], '', 'PX', 1) or {}
return {now(), reply.err or ''}
`);

/** MGET as a script, which a Cluster client always sends to a primary. */
export const READ = `return redis.call('MGET', unpack(KEYS))`;
