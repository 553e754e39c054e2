import { script } from './script.js';

// A ledger is one sorted set, so Redis cannot lose a part of it. A note is a hash of a name, scored
// by a position: Redis's time in microseconds, or more if that has not advanced. Two names with one
// hash only cost a load. Five more members hold a number each, negated to stay below the notes:
//
//   epoch  the position at which the ledger began
//   floor  every note after this position is still there
//   last   the position of the latest note
//   held   when a load last renewed its lease. It may need any note, so none goes by its age
//   keep   a part of the stored format: without it, other releases take the ledger for lost
export const LEDGER_HELPERS = `
local ledgers = {}

local function findLedger(key)
  if ledgers[key] then return ledgers[key] end
  local found = redis.pcall('ZMSCORE', key, 'epoch', 'floor', 'last')
  if not (found[1] and found[2] and found[3]) then return nil end
  ledgers[key] = {key = key, epoch = -found[1], floor = -found[2], last = -found[3]}
  return ledgers[key]
end

local function beginLedger(key)
  local start = nowInMicros()
  redis.call('DEL', key)
  redis.call('ZADD', key, -start, 'epoch', -start, 'floor', -start, 'last', -35000, 'keep')
  ledgers[key] = nil
  return findLedger(key)
end

local function openLedger(key)
  return findLedger(key) or beginLedger(key)
end

-- Drops the first note that a ZRANGE finds, and all before it. The floor is raised first, so that
-- no note is gone if that fails.
local function trim(ledger, ...)
  local floor = tonumber(redis.call('ZRANGE', ledger.key, ...)[2]) or 0
  if floor <= ledger.floor then return end
  ledger.floor = floor
  redis.call('ZADD', ledger.key, -floor, 'floor')
  redis.call('ZREMRANGEBYSCORE', ledger.key, 0, floor)
end

local function noteOf(name)
  return string.sub(redis.sha1hex(name), 1, 14)
end

-- The position of the name's note, or of the last note that was dropped and may be its own, or 0.
local function notedAt(ledger, name)
  local note = ledger.last > ledger.floor and redis.call('ZMSCORE', ledger.key, noteOf(name))[1]
  return tonumber(note) or (ledger.floor > ledger.epoch and ledger.floor or 0)
end

-- The deletion comes first: once a script has written, OOM does not stop it.
local function evict(name, cap, stampKey, ledgerKey)
  redis.call('DEL', stampKey)
  local ledger = openLedger(ledgerKey)
  if not ledger.isTrimmed then trim(ledger, cap, cap, 'REV', 'WITHSCORES') end
  ledger.isTrimmed = true
  ledger.last = math.max(ledger.last + 1, nowInMicros())
  redis.call('ZADD', ledgerKey, -ledger.last, 'last', ledger.last, noteOf(name))
end
`;

/** KEYS: stamp, ledger. */
export const STAMP = script(
  LEDGER_HELPERS,
  `
local prefix = args(1)
return each(function()
  local key, ledgerKey = keys(2)
  local name, keepFor = args(2)
  local stamp = get(key)
  if not stamp then
    stamp = newId(prefix)
    put(key, stamp, keepFor)
  elseif keepFor == 'Infinity' then
    redis.call('PERSIST', key)
  else
    local left = redis.call('PTTL', key)
    if left >= 0 and left < tonumber(keepFor) then redis.call('PEXPIRE', key, keepFor) end
  end
  local ledger = openLedger(ledgerKey)
  return {stamp, ledger.epoch, ledger.floor, notedAt(ledger, name), nowInMicros()}
end)
`,
);

/** KEYS: ledger. ARGV: how long notes are kept. Returns whether it has notes left. */
export const TRIM = script(
  LEDGER_HELPERS,
  `
local ledger = findLedger(KEYS[1])
if not ledger then return 0 end
local cutoff = nowInMicros() - ARGV[1] * 1000
if -(redis.call('ZMSCORE', ledger.key, 'held')[1] or 0) > cutoff then return 1 end
-- Once a script has written, OOM does not stop it.
redis.call('ZREM', ledger.key, 'held')
trim(ledger, cutoff, 0, 'BYSCORE', 'REV', 'LIMIT', 0, 1, 'WITHSCORES')
return ledger.last > ledger.floor and 1 or 0
`,
);

/** KEYS: ledger. Begins it if it is missing, or in any case. Returns whether it did. */
export const BEGIN_LEDGERS = script(
  LEDGER_HELPERS,
  `
return each(function()
  local key, when = keys(1), args(1)
  return (when == 'always' or not findLedger(key)) and beginLedger(key) and 1
end)
`,
);

/** KEYS: entry, lock, stamp, ledger. Returns 0, or the time if it came too late and did nothing. */
export const SET = script(
  LEDGER_HELPERS,
  `
local channel, cap, name, id, deadline, keepFor, text = unpack(ARGV)
if now() > tonumber(deadline) then return now() end
put(KEYS[1], text, keepFor)
redis.call('DEL', KEYS[2])
evict(name, cap, KEYS[3], KEYS[4])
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
  redis.call('SETRANGE', key, 4, newId(prefix) .. '|1|' .. digits)
end

local channel, cap, action, prefix = args(4)
return each(function()
  local name, id = args(2)
  if id ~= '' then
    local entryKey, lockKey = keys(2)
    -- The next load need not wait for one whose result can no longer be stored.
    redis.call('DEL', lockKey, action == 'evict' and entryKey or lockKey)
    if action == 'expire' then expire(entryKey, prefix) end
  end
  evict(name, cap, keys(2))
  if action == 'sweep' then return end
  if id ~= '' then publish(channel, 'evicted', id) else publish(channel, 'tag-evicted', name) end
end)
`,
);
