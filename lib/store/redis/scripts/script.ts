import { createHash } from 'node:crypto';
import { TOKEN_PREFIX_LENGTH } from '../../load-store.interface.js';

// Users' text reaches a script only as KEYS and ARGV.
//
// A command that timed out may still run later, and ioredis resends what a broken connection left
// unanswered. So each script is harmless when it runs late, or twice.

export interface Script {
  readonly source: string;
  readonly sha: string;
}

const HELPERS = `
local time, timeDigits, timeInMicros
local function now()
  if time then return time end
  local seconds, micros = unpack(redis.call('TIME'))
  time = seconds * 1000 + math.floor(micros / 1000)
  timeInMicros = seconds * 1000000 + micros
  timeDigits = string.format('%05x%05x', seconds % 0x100000, micros)
  return time
end

local function nowInMicros()
  now()
  return timeInMicros
end

-- It ends in ten hex digits of the time, so a resent command cannot revive it.
local function newId(random)
  now()
  return string.sub(random, 1, ${TOKEN_PREFIX_LENGTH}) .. timeDigits
end

-- A script for a set takes each member's KEYS and ARGV in turn, and gives a reply for each.
local keysTaken, argsTaken = 0, 0
local function keys(count)
  keysTaken = keysTaken + count
  return unpack(KEYS, keysTaken - count + 1, keysTaken)
end
local function args(count)
  argsTaken = argsTaken + count
  return unpack(ARGV, argsTaken - count + 1, argsTaken)
end
local function each(handle)
  local replies = {}
  while keysTaken < #KEYS do replies[#replies + 1] = handle() or 0 end
  return replies
end

-- With MGET, a key of another type reads as missing.
local function get(...)
  return unpack(redis.call('MGET', ...))
end

local function put(key, value, keepFor)
  if keepFor == 'Infinity' then redis.call('SET', key, value)
  else redis.call('SET', key, value, 'PX', keepFor) end
end

-- A user who may not publish loses only time: waiters poll.
local function publish(channel, kind, name)
  redis.pcall('PUBLISH', channel, kind .. ' ' .. name)
end
`;

export const LEASE_HELPERS = `
-- A token may be given by its start alone.
local function owns(holder, token)
  return holder and token ~= '' and string.sub(holder, 1, #token) == token
end

-- A leased list is 'name:end name:end ...'. Members whose lease has ended are left out.
local function readList(text)
  local list = {}
  if not text then return list end
  for name, digits in string.gmatch(text, '([^ :]+):(%d+)') do
    local ends = tonumber(digits)
    if ends > now() then list[#list + 1] = {name = name, ends = ends} end
  end
  return list
end
local function writeList(key, list)
  if #list == 0 then return redis.call('DEL', key) end
  local members, ends = {}, 0
  for index, member in ipairs(list) do
    members[index] = string.format('%s:%.0f', member.name, member.ends)
    ends = math.max(ends, member.ends)
  end
  redis.call('SET', key, table.concat(members, ' '), 'PX', ends - now())
end
local function indexOf(list, prefix)
  for index, member in ipairs(list) do
    if owns(member.name, prefix) then return index end
  end
end
`;

export function script(...parts: string[]): Script {
  const source = HELPERS + parts.join('');
  return { source, sha: createHash('sha1').update(source).digest('hex') };
}
