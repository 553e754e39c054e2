import { TAG_LOG_LENGTH } from '../../store.interface.js';
import { script } from './script.js';

/** A tag is logged as this many characters of its hash. Two that collide only cost a load. */
export const NOTE_LENGTH = 8;

/** KEYS: tag. Returns its token, or 0. With no `prefix` it makes none. */
export const KEEP_TAGS = script(`
return each(function()
  local key, prefix, keepFor = keys(1), args(2)
  local token = get(key)
  if token then
    keepAtLeast(key, keepFor)
  elseif prefix ~= '' then
    token = prefix .. stamp()
    put(key, token, keepFor)
  end
  return token
end)
`);

// The log is '<epoch> <characters cut from its start> <notes>'. A position is '<epoch> <offset>'.
const HELPERS = `
local function readLog()
  local epoch, cut, notes = string.match(get(KEYS[1]) or '', '^(%x+) (%d+) (.*)')
  return epoch, tonumber(cut), notes
end
`;

/** KEYS: log. */
export const LOG_END = script(
  HELPERS,
  `
local prefix, keepFor = unpack(ARGV)
local epoch, cut, notes = readLog()
if epoch then
  keepAtLeast(KEYS[1], keepFor)
else
  epoch, cut, notes = prefix .. stamp(), 0, ''
  put(KEYS[1], epoch .. ' 0 ', keepFor)
end
return string.format('%s %.0f', epoch, cut + #notes)
`,
);

/** KEYS: log. Returns the notes since a position, or 0 if the log no longer has them all. */
export const LOG_SINCE = script(
  HELPERS,
  `
local sinceEpoch, offset = string.match(ARGV[1], '^(%x+) (%d+)')
local epoch, cut, notes = readLog()
if epoch ~= sinceEpoch or tonumber(offset) < cut or tonumber(offset) > cut + #notes then return 0 end
return string.sub(notes, offset - cut + 1)
`,
);

/** KEYS: log. If the notes are refused, the log goes: then no load can miss them. */
export const LOG_TAGS = script(
  HELPERS,
  `
local kept = ${TAG_LOG_LENGTH * NOTE_LENGTH}
if redis.call('PTTL', KEYS[1]) == -2 then return end
local length = redis.pcall('APPEND', KEYS[1], ARGV[1])
if type(length) == 'number' and length <= 2 * kept then return end
local epoch, cut, notes = readLog()
if type(length) ~= 'number' or not epoch then return redis.call('DEL', KEYS[1]) end
if #notes < 2 * kept then return end
local header = string.format('%s %.0f ', epoch, cut + #notes - kept)
redis.call('SET', KEYS[1], header .. string.sub(notes, -kept), 'KEEPTTL')
`,
);
