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

/** KEYS: lock, queue. */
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

/**
 * KEYS: the intents, scored by the ends of their leases. ARGV: channel, lease, how many to hold,
 * those, and those to drop. Returns how many there are, up to one, and those that had lapsed.
 */
export const INTENTS = script(`
local channel, lease, held = args(3)
local function hold(intent) return redis.call('ZADD', KEYS[1], now() + lease, intent) end
for index = 4 + held, #ARGV do redis.call('ZREM', KEYS[1], ARGV[index]) end
local added = 0
for index = 4, 3 + held do added = added + hold(ARGV[index]) end
if added > 0 then publish(channel, 'intent', '') end
local lapsed = redis.call('ZRANGE', KEYS[1], 0, now(), 'BYSCORE', 'LIMIT', 0, 1000)
for _, intent in ipairs(lapsed) do hold(intent) end
return {#redis.call('ZRANGE', KEYS[1], 0, 0), lapsed}
`);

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
 * KEYS: a scratch key. Returns the time, and why a write failed if it did. A user who may not
 * keep the ledger must store nothing, and learns here which commands are missing.
 */
export const PROBE = script(`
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

/** The type of the notice that tells of a record: `<state> <term> <count> <key>`. */
export const RECORD_NOTICE = 'record';

const FIND_SERVER = `
local info = redis.pcall('INFO', 'server')
local server = type(info) == 'string' and string.match(info, 'run_id:(%w+)') or ''
`;

export const SERVER_ID = `${FIND_SERVER} return server`;

/** KEYS: a shard's record. It is always written, which keeps it from LRU and shows a replaced primary. */
export const VISIT = script(
  FIND_SERVER,
  `
local channel, step, expected, prefix, isTrial = args(5)
local owner, term, began, state, count, previous, inherited =
  string.match(get(KEYS[1]) or '', '^(%w*) (%w+) (%d+) (%a+) (%d+) (%w*) (%d+)$')
local before = term and term .. state
local function begin(newState, from)
  term, began, state, previous, inherited = newId(prefix), now(), newState, from, count
end

if server == '' then server = owner or '' end
if not term then
  count = 0
  begin('trusted', '')
elseif owner ~= server then
  if state == 'trusted' or state == 'swept' then begin('moved', term) else begin('lost', '') end
elseif expected == term then
  if step == 'doubt' then begin('lost', '')
  elseif step == 'vouch' and state == 'moved' then state = 'trusted'
  elseif step == 'swept' and state == 'lost' then state = 'swept' end
end
local found = tonumber(count)
count = step == 'count' and found + 1 or found

local text = string.format('%s %s %.0f %s %.0f %s %.0f', server, term, began, state, count, previous, inherited)
local refusal = redis.pcall('SET', KEYS[1], text).err or ''
-- Once a script has written, OOM does not stop it.
if string.find(refusal, 'OOM') then
  redis.call('DEL', KEYS[1])
  refusal = redis.pcall('SET', KEYS[1], text).err or ''
end
for _, code in ipairs({'READONLY', 'NOREPLICAS'}) do
  if string.find(refusal, code) then return {err = refusal} end
end

local denied = type(info) == 'string' and '' or ' +info'
if refusal == '' then
  if step == 'count' or before ~= term .. state then
    publish(channel, '${RECORD_NOTICE}', string.format('%s %s %.0f %s', state, term, count, KEYS[1]))
  end
  if isTrial == '1' then
    if redis.pcall('SCAN', 0, 'COUNT', 1).err then denied = denied .. ' +scan' end
    if type(redis.pcall('UNLINK', KEYS[1])) == 'table' then denied = denied .. ' +unlink' end
    redis.call('SET', KEYS[1], text)
  end
end
return {server, term, state, previous, denied, now() - began, found, tonumber(inherited), now()}
`,
);

const SWEEP_LEASE = 10_000;
/** How long a finished sweep is remembered, for processes that reach the server late. */
const SWEEP_KEPT_FOR = 300_000;

/**
 * KEYS: a sweep's lock, and when the last finished one began. Returns 'done' if that was within `age`,
 * 'busy', or else the time. A full server refuses the lock, and is then swept without it.
 */
export const BEGIN_SWEEP = script(`
local token, age = unpack(ARGV)
local holder, began = get(unpack(KEYS))
if (tonumber(began) or 0) > now() - age then return 'done' end
if holder and holder ~= token then return 'busy' end
redis.pcall('SET', KEYS[1], token, 'PX', ${SWEEP_LEASE})
return now()
`);

/** KEYS: as above. Memory tiers may hold what was swept, so the fleet is told. */
export const FINISH_SWEEP = script(`
local token, began, channel = unpack(ARGV)
if get(KEYS[1]) == token then redis.call('DEL', KEYS[1]) end
redis.pcall('SET', KEYS[2], began, 'PX', ${SWEEP_KEPT_FOR})
publish(channel, 'cleared', '')
`);
