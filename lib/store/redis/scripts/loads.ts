import { nameOfKey } from '../../../runtime/store-name.js';
import { ANSWERED, FAILED, MAX_RUNNING, PAUSE } from '../../load-store.interface.js';
import { WAITER_KEPT_FOR } from '../../store.interface.js';
import { LEDGER_HELPERS } from './ledger.js';
import { LEASE_HELPERS, script } from './script.js';

// An entry's `running` list has the token of each load, and at most one mark: `+<process>` if one
// process waits, or `+*` if several do.

const HELPERS = `${LEASE_HELPERS}${LEDGER_HELPERS}
local KEY = '${nameOfKey('')}'

local function writeId(entry)
  return entry and string.match(entry, '^cg%d+|([0-9a-f]+)|') or ''
end
`;

/** KEYS: entry, lock, running, ledger, and the result of each awaited load. Returns the time too. */
export const CLAIM = script(
  HELPERS,
  `
local function findResult(entry, awaited)
  local found
  for _ = 1, tonumber(awaited) do
    local token, takesValue = args(2)
    local text = get(keys(1)) or (writeId(entry) == token and entry)
    local mayTake = takesValue == '1' or text == '${FAILED}' or text == '${ANSWERED}'
    if text and mayTake then found = found or {token, text} end
  end
  return found
end

local function tokensOf(list)
  local tokens = {}
  for _, member in ipairs(list) do
    if not owns(member.name, '+') then table.insert(tokens, member.name) end
  end
  return unpack(tokens)
end

local function win(id, token, base, ledgerKey)
  local ledger = openLedger(ledgerKey)
  local noted = notedAt(ledger, KEY .. id)
  return {'won', token, base, ledger.epoch, ledger.last, noted > 0 and math.max(0, nowInMicros() - noted) or -1}
end

local replies = each(function()
  local entryKey, lockKey, runningKey, ledgerKey = keys(4)
  local id, mode, seen, process, prefix, lease, awaited = args(7)
  local entry, holder, running = get(entryKey, lockKey, runningKey)
  local list = readList(running)
  local result = awaited ~= '0' and findResult(entry, awaited)
  if mode == 'look' then return {'free', 0, tokensOf(list)} end
  if result then return {'result', result[1], result[2], tokensOf(list)} end
  -- An entry that is marked as expired needs the load as much as the one that was seen.
  local current = writeId(entry)
  if current ~= '' and current ~= seen and not string.find(entry, '^cg1|%x+|1|') then
    return {'changed'}
  end

  local token = newId(prefix)
  local resent = mode ~= 'watch' and indexOf(list, prefix)
  if resent then token = list[resent].name end
  if resent or mode == 'uncounted' then return win(id, token, current, ledgerKey) end

  local count, loadLeft = 0, tonumber(lease)
  for _, member in ipairs(list) do
    if not owns(member.name, '+') then
      count, loadLeft = count + 1, math.min(loadLeft, member.ends - now())
    end
  end
  if holder == 'paused' and mode ~= 'refresh' then holder = false end
  local lockLeft = holder and redis.call('PTTL', lockKey) or -1
  local isBusy, isCrowded = lockLeft >= 0 and mode ~= 'unlocked', count >= ${MAX_RUNNING}
  if mode ~= 'watch' and not isBusy and not isCrowded then
    if mode ~= 'unlocked' then put(lockKey, token, lease) end
    list[#list + 1] = {name = token, ends = now() + lease}
    writeList(runningKey, list)
    return win(id, token, current, ledgerKey)
  end

  if mode ~= 'refresh' then
    local index = indexOf(list, '+') or #list + 1
    local mark = list[index] or {name = '+' .. process, ends = 0}
    mark.ends = math.max(mark.ends, now() + math.max(lease, ${WAITER_KEPT_FOR}))
    if mark.name ~= '+' .. process then mark.name = '+*' end
    list[index] = mark
    writeList(runningKey, list)
  end
  if isBusy then return {'busy', lockLeft + 1, tokensOf(list)} end
  return {isCrowded and 'crowded' or 'free', loadLeft + 1, tokensOf(list)}
end)
table.insert(replies, now())
return replies
`,
);

/** KEYS: entry, lock, running, ledger, result. */
export const COMMIT = script(
  HELPERS,
  `
-- Whether the ledger shows that the key was not evicted after a mark. A lost ledger shows nothing.
local function isUnevicted(id, ledgerKey, epoch, position)
  if epoch == '' then return true end
  local ledger, mark = findLedger(ledgerKey), tonumber(position)
  if not ledger or ledger.epoch ~= tonumber(epoch) or ledger.last < mark then return false end
  return ledger.last == mark or notedAt(ledger, KEY .. id) <= mark
end

local channel = args(1)
return each(function()
  local entryKey, lockKey, runningKey, ledgerKey, resultKey = keys(5)
  local id, token, base, epoch, position, process, action, keepFor, text = args(9)
  local entry, holder, running = get(entryKey, lockKey, runningKey)
  local isLocked = owns(holder, token)
  -- The command was sent twice.
  if not isLocked and token ~= '' and writeId(entry) == token then return 1 end
  local isHeld = (isLocked or writeId(entry) == base) and isUnevicted(id, ledgerKey, epoch, position)
  local list = readList(running)
  local index, mark = action ~= 'unlock' and indexOf(list, token), list[indexOf(list, '+') or 0]
  local othersWait = mark and mark.name ~= '+' .. process
  if action == 'renew' then
    if isLocked then redis.call('PEXPIRE', lockKey, keepFor) end
    if index then
      list[index].ends = now() + keepFor
      writeList(runningKey, list)
    end
    if findLedger(ledgerKey) then redis.pcall('ZADD', ledgerKey, -nowInMicros(), 'held') end
    return isHeld and 1
  end

  local isStored = isHeld and action == 'write'
  if isStored then put(entryKey, text, keepFor) end

  -- Deletions come first: once a script has written, OOM does not stop it.
  if index then table.remove(list, index) end
  if index and isLocked then redis.call('DEL', lockKey, runningKey)
  elseif index or isLocked then redis.call('DEL', index and runningKey or lockKey) end
  if index and #list > (mark and 1 or 0) then writeList(runningKey, list) end
  if isLocked and action == 'pause' then put(lockKey, 'paused', ${PAUSE}) end

  local isDropped = isHeld and action == 'drop' and entry
  if isDropped then redis.call('DEL', entryKey) end
  if othersWait and text ~= '' and not isStored then put(resultKey, text, ${WAITER_KEPT_FOR}) end
  if isDropped then publish(channel, 'evicted', id)
  elseif othersWait then publish(channel, 'released', id) end
  return isHeld and 1
end)
`,
);
