import { PLACEHOLDER_END } from '../../../values/envelope-format.js';
import { ANSWERED, FAILED, MAX_RUNNING, PAUSE } from '../../load-store.interface.js';
import { WAITER_KEPT_FOR } from '../../store.interface.js';
import { LEASE_HELPERS, script } from './script.js';

// An entry's `running` list has the token of each load, and at most one mark: `+<process>` if one
// process waits, or `+*` if several do.

const HELPERS = `${LEASE_HELPERS}
local PLACEHOLDER_END = ${JSON.stringify(PLACEHOLDER_END)}

local function writeId(entry)
  return entry and string.match(entry, '^cg%d+|([0-9a-f]+)|') or ''
end

-- The fence. Every eviction deletes the lock and changes the write id; a lease that ends does
-- only the first.
local function stands(entry, holder, token, base)
  return owns(holder, token) or (base ~= '' and writeId(entry) == base)
end
`;

/** KEYS: entry, lock, running, and the result of each awaited load. Returns the time too. */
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

-- A load of the released version has the lock, but is not in the list.
local function tokensOf(list, holder)
  local tokens = {}
  for _, member in ipairs(list) do
    if not owns(member.name, '+') then table.insert(tokens, member.name) end
  end
  local token = holder and string.match(holder, '^[^+]+')
  if token and token ~= 'paused' and not indexOf(list, token) then table.insert(tokens, token) end
  return unpack(tokens)
end

local function mark(list, process, keepFor)
  local index = indexOf(list, '+')
  local last = index and table.remove(list, index) or {name = '+' .. process, ends = 0}
  local name = last.name == '+' .. process and last.name or '+*'
  table.insert(list, {name = name, ends = math.max(last.ends, now() + keepFor)})
end

-- A cold key gets a placeholder, so that there is a write id for an eviction to change.
local function win(entryKey, entry, token, prefix, keepFor)
  local current = writeId(entry)
  if current ~= '' then return {'won', token, current} end
  local base = string.reverse(prefix .. stamp())
  local placeholder = 'cg1|' .. base .. PLACEHOLDER_END
  if redis.call('SET', entryKey, placeholder, 'NX', 'PX', keepFor) then return {'won', token, base} end
  put(entryKey, placeholder, keepFor)
  return {entry and 'won' or 'healed', token, base}
end

local replies = each(function()
  local entryKey, lockKey, runningKey = keys(3)
  local mode, seen, process, prefix, lease, keepFor, awaited = args(7)
  local entry, holder, running = get(entryKey, lockKey, runningKey)
  local result = awaited ~= '0' and findResult(entry, awaited)
  if result then return {'result', result[1], result[2], tokensOf(readList(running), holder)} end
  -- An entry that is marked as expired needs the load as much as the one that was seen.
  local current = writeId(entry)
  if current ~= '' and current ~= seen and not string.find(entry, '^cg1|%x+|1|') then
    return {'changed'}
  end

  local list, token = readList(running), prefix .. stamp()
  local resent = mode ~= 'watch' and indexOf(list, prefix)
  if resent then token = list[resent].name end
  if resent or mode == 'uncounted' then return win(entryKey, entry, token, prefix, keepFor) end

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
    return win(entryKey, entry, token, prefix, keepFor)
  end

  if mode ~= 'refresh' then
    mark(list, process, mode == 'watch' and keepFor or ${WAITER_KEPT_FOR})
    writeList(runningKey, list)
    if lockLeft >= 0 and not isAwaited(holder) then redis.call('APPEND', lockKey, '+') end
  end
  if isBusy then return {'busy', lockLeft + 1, tokensOf(list, holder)} end
  return {isCrowded and 'crowded' or 'free', loadLeft + 1, tokensOf(list, lockLeft >= 0 and holder)}
end)
table.insert(replies, now())
return replies
`,
);

/** KEYS: entry, lock, running. */
export const RENEW = script(
  HELPERS,
  `
return each(function()
  local entryKey, lockKey, runningKey = keys(3)
  local token, base, lease = args(3)
  local holder, running = get(lockKey, runningKey)
  local isLocked, list = owns(holder, token), readList(running)
  if isLocked then redis.call('PEXPIRE', lockKey, lease) end
  local index = indexOf(list, token)
  if index then
    list[index].ends = now() + lease
    writeList(runningKey, list)
  end
  return (isLocked or stands(get(entryKey), holder, token, base)) and 1
end)
`,
);

/** KEYS: entry, lock, running, result. */
export const COMMIT = script(
  HELPERS,
  `
local channel = args(1)
return each(function()
  local entryKey, lockKey, runningKey, resultKey = keys(4)
  local id, token, base, process, action, keepFor, text = args(7)
  local entry, holder, running = get(entryKey, lockKey, runningKey)
  if not owns(holder, token) and token ~= '' and writeId(entry) == token then return 1 end
  local isLocked = owns(holder, token)
  local isHeld = isLocked or stands(entry, holder, token, base)
  local list = readList(running)
  local marked = indexOf(list, '+')
  local mark = marked and list[marked].name
  -- A '+' on the lock alone is from a process that leaves no mark.
  local othersWait = (mark and mark ~= '+' .. process) or (isLocked and isAwaited(holder))

  local isStored = isHeld and action == 'write'
  if isStored then put(entryKey, text, keepFor) end

  -- Deletions come first: once a script has written, OOM does not stop it.
  local index = action ~= 'unlock' and indexOf(list, token)
  if index then table.remove(list, index) end
  if index and isLocked then redis.call('DEL', lockKey, runningKey)
  elseif index or isLocked then redis.call('DEL', index and runningKey or lockKey) end
  if index and #list > (mark and 1 or 0) then writeList(runningKey, list) end
  if isLocked and action == 'pause' then put(lockKey, 'paused', ${PAUSE}) end

  local isPlaceholder = not isStored and entry and string.sub(entry, -#PLACEHOLDER_END) == PLACEHOLDER_END
  local isDropped = isHeld and action == 'drop' and entry and not isPlaceholder
  if isDropped or (isLocked and isPlaceholder) then redis.call('DEL', entryKey) end
  if othersWait and text ~= '' and not isStored then put(resultKey, text, ${WAITER_KEPT_FOR}) end
  if isDropped then publish(channel, 'evicted', id)
  elseif othersWait then publish(channel, 'released', id) end
  return isHeld and 1
end)
`,
);

/** KEYS: entry, lock, running. */
export const IS_RUNNING = script(
  LEASE_HELPERS,
  `
local holder, running = get(KEYS[2], KEYS[3])
local list = readList(running)
local isCounted = #list > (indexOf(list, '+') and 1 or 0)
return {(isCounted or (holder and holder ~= 'paused')) and 1 or 0}
`,
);
