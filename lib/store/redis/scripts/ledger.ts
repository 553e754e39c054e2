import { NOTES_KEPT_FOR } from '../../store.interface.js';
import { script } from './script.js';

/** More than one script notes, so that trimming keeps up, and too few to block Redis. */
const TRIMMED_AT_ONCE = 1_000;

// A ledger is one sorted set, so Redis cannot lose a part of it. A note is a hash of a name, scored
// by a position: Redis's time in microseconds, or more if that has not advanced. Two names with one
// hash only cost a load. Four more members hold a number each, negated to stay below the notes:
//
//   epoch  the position at which the ledger began
//   floor  every note after this position is still there
//   last   the position of the latest note
//   keep   how many milliseconds a note is kept
export const LEDGER_HELPERS = `
local ledgers = {}

local function findLedger(key)
  if ledgers[key] then return ledgers[key] end
  local found = redis.pcall('ZMSCORE', key, 'epoch', 'floor', 'last', 'keep')
  if not (found[1] and found[2] and found[3] and found[4]) then return nil end
  ledgers[key] = {key = key, epoch = -found[1], floor = -found[2], last = -found[3], keep = -found[4]}
  return ledgers[key]
end

local function beginLedger(key)
  local start = nowInMicros()
  redis.call('DEL', key)
  redis.call('ZADD', key, -start, 'epoch', -start, 'floor', -start, 'last', -${NOTES_KEPT_FOR}, 'keep')
  ledgers[key] = nil
  return findLedger(key)
end

local function setField(ledger, field, value)
  ledger[field] = value
  redis.call('ZADD', ledger.key, -value, field)
end

local function trim(ledger)
  ledger.isTrimmed = true
  local cutoff = nowInMicros() - ledger.keep * 1000
  local old = redis.call('ZRANGE', ledger.key, 0, cutoff, 'BYSCORE', 'LIMIT', 0, ${TRIMMED_AT_ONCE}, 'WITHSCORES')
  if #old == 0 then return end
  setField(ledger, 'floor', tonumber(old[#old]))
  redis.call('ZREMRANGEBYSCORE', ledger.key, 0, ledger.floor)
end

local function openLedger(key, notesFor)
  local ledger = findLedger(key) or beginLedger(key)
  if tonumber(notesFor) > ledger.keep then setField(ledger, 'keep', tonumber(notesFor)) end
  -- Evictions trim it too. This is for when they have stopped.
  local isOld = ledger.last > ledger.floor and ledger.last < nowInMicros() - ledger.keep * 1000
  if isOld and not ledger.isTrimmed then trim(ledger) end
  return ledger
end

local function noteOf(name)
  return string.sub(redis.sha1hex(name), 1, 14)
end

-- The position of the name's note, or 0.
local function notedAt(ledger, name)
  if ledger.last == ledger.floor then return 0 end
  return tonumber(redis.call('ZMSCORE', ledger.key, noteOf(name))[1]) or 0
end

-- The deletion comes first: once a script has written, OOM does not stop it.
local function evict(name, stampKey, ledgerKey)
  redis.call('DEL', stampKey)
  local ledger = openLedger(ledgerKey, 0)
  if not ledger.isTrimmed then trim(ledger) end
  ledger.last = math.max(ledger.last + 1, nowInMicros())
  redis.call('ZADD', ledgerKey, -ledger.last, 'last', ledger.last, noteOf(name))
end
`;

/** KEYS: stamp, ledger. */
export const STAMP = script(
  LEDGER_HELPERS,
  `
return each(function()
  local key, ledgerKey = keys(2)
  local name, prefix, keepFor, notesFor = args(4)
  local stamp = get(key)
  if not stamp then
    stamp = prefix .. uniqueEnd()
    put(key, stamp, keepFor)
  elseif keepFor == 'Infinity' then
    redis.call('PERSIST', key)
  else
    local left = redis.call('PTTL', key)
    if left >= 0 and left < tonumber(keepFor) then redis.call('PEXPIRE', key, keepFor) end
  end
  local ledger = openLedger(ledgerKey, notesFor)
  return {stamp, ledger.epoch, ledger.floor, notedAt(ledger, name), nowInMicros()}
end)
`,
);

/** KEYS: ledger. Begins it if it is missing, or in any case. Returns whether it did. */
export const BEGIN_LEDGERS = script(
  LEDGER_HELPERS,
  `
local always = args(1) == 'always'
return each(function()
  local key = keys(1)
  return (always or not findLedger(key)) and beginLedger(key) and 1
end)
`,
);
