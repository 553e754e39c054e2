import { WAITER_KEPT_FOR } from '../../store.interface.js';
import { LEASE_HELPERS, script } from './script.js';

/** Begins the name in a notice that is for one process: `~@<process> <name>`. No name begins so. */
export const ADDRESSED = '~@';

/** KEYS: lock, queue. Returns 0, or how long the holder has left. */
export const LOCK = script(
  LEASE_HELPERS,
  `
local token, lease, waiter = unpack(ARGV)
local holder, waiters = get(KEYS[1], KEYS[2])
local left = holder and not owns(holder, token) and redis.call('PTTL', KEYS[1]) or -1
local queue = readList(waiters)
local index = indexOf(queue, waiter)
if left < 0 then
  put(KEYS[1], token, lease)
  if index then
    table.remove(queue, index)
    writeList(KEYS[2], queue)
  end
elseif waiter ~= '' then
  queue[index or #queue + 1] = {name = waiter, ends = now() + ${WAITER_KEPT_FOR}}
  writeList(KEYS[2], queue)
end
return left + 1
`,
);

/** KEYS: lock. */
export const EXTEND = script(
  LEASE_HELPERS,
  `
local token, lease = unpack(ARGV)
if not owns(get(KEYS[1]), token) then return 0 end
if lease ~= '0' then redis.call('PEXPIRE', KEYS[1], lease) end
return 1
`,
);

/** KEYS: lock, queue. Only the first in the queue is told, so a release causes one attempt. */
export const UNLOCK = script(
  LEASE_HELPERS,
  `
local channel, name, token = unpack(ARGV)
local holder, waiters = get(KEYS[1], KEYS[2])
if holder and not owns(holder, token) then return 0 end
redis.call('DEL', KEYS[1], KEYS[2])
local queue = readList(waiters)
local first = table.remove(queue, 1)
if #queue > 0 then writeList(KEYS[2], queue) end
if first then publish(channel, 'unlocked', '${ADDRESSED}' .. first.name .. ' ' .. name) end
return holder and 1 or 0
`,
);

/**
 * KEYS: a hash with a leased record for each process. Deals the free slots round the processes,
 * longest unserved first and callers before other work. Another process's share is kept for it as
 * an offer, so it is told once.
 */
export const SLOTS = script(`
local channel, id = ARGV[1], ARGV[2]
local limit, lease = tonumber(ARGV[3]), tonumber(ARGV[4])
local me = {id = id, using = tonumber(ARGV[5]), urgent = tonumber(ARGV[6]), lazy = tonumber(ARGV[7])}
local line, shares, free, lastTurn, expires = {me}, {}, limit - me.using, 0, now() + lease

local function give(process, need, count)
  count = math.min(count, process[need])
  free, process[need] = free - count, process[need] - count
  shares[process] = (shares[process] or 0) + count
  return count
end

local records = redis.pcall('HVALS', KEYS[1])
if records.err then redis.call('DEL', KEYS[1]) end
for _, record in ipairs(records) do
  local other = cjson.decode(record)
  lastTurn = math.max(lastTurn, other.turn)
  if other.expires <= now() then
    redis.call('HDEL', KEYS[1], other.id)
  elseif other.id == id then
    if other.urgent + other.lazy > 0 then me.turn = other.turn end
    give(me, 'lazy', other.offered - give(me, 'urgent', other.offered))
  else
    free, expires = free - other.using, math.max(expires, other.expires)
    table.insert(line, other)
  end
end
me.turn = me.turn or lastTurn + 1
-- Most calls are polls that find nothing free, and in a large fleet the sort is costly.
if free > 0 then
  table.sort(line, function(a, b) return a.turn < b.turn or (a.turn == b.turn and a.id < b.id) end)
end

for _, need in ipairs({'urgent', 'lazy'}) do
  local before
  while free > 0 and free ~= before do
    before = free
    for _, process in ipairs(line) do
      if free > 0 then give(process, need, 1) end
    end
  end
end

for _, process in ipairs(line) do
  local share = shares[process] or 0
  if share > 0 then
    lastTurn = lastTurn + 1
    process.using, process.turn = process.using + share, lastTurn
  end
  if share > 0 and process ~= me then
    process.offered = process.offered + share
    redis.call('HSET', KEYS[1], process.id, cjson.encode(process))
    publish(channel, 'slots', process.id)
  end
end

if me.using + me.urgent + me.lazy > 0 then
  me.expires, me.offered = now() + lease, 0
  redis.call('HSET', KEYS[1], id, cjson.encode(me))
  redis.call('PEXPIRE', KEYS[1], expires - now())
else
  redis.call('HDEL', KEYS[1], id)
end
return {shares[me] or 0, #line}
`);
