import type { ShardRecord } from '../../continuity.js';
import { script } from '../scripts/script.js';

/** The type of the notice that tells of a record: `<state> <term> <count> <key>`. */
export const RECORD_NOTICE = 'record';

/** The last three do nothing if the record is in another term than the one that is given. */
export type Step = 'check' | 'count' | 'vouch' | 'doubt' | 'swept';

const FIND_SERVER = `
local info = redis.pcall('INFO', 'server')
local server = type(info) == 'string' and string.match(info, 'run_id:(%w+)') or ''
`;

export const SERVER_ID = `${FIND_SERVER} return server`;

/** KEYS: the record. It is always written, which keeps it from LRU and shows a replaced primary. */
export const VISIT = script(
  FIND_SERVER,
  `
local channel, step, expected, prefix, isTrial = args(5)
local owner, term, began, state, count, previous, inherited =
  string.match(get(KEYS[1]) or '', '^(%w*) (%w+) (%d+) (%a+) (%d+) (%w*) (%d+)$')
local before = term and term .. state
local function begin(newState, from)
  term, began, state, previous, inherited = prefix .. uniqueEnd(), now(), newState, from, count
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

export interface Visited {
  /** Without the eviction that this visit has counted. */
  readonly record: ShardRecord;
  /** The `+commands` that the user lacks. */
  readonly denied: string;
  readonly time: number;
}

export function parseVisit(reply: string[]): Visited {
  const [server = '', term = '', state, previous = '', denied = ''] = reply;
  const [age = 0, count = 0, inherited = 0, time = 0] = reply.slice(5).map(Number);
  const record = { server, term, age, state, count, previous, inherited } as ShardRecord;
  return { record, denied: denied.trim(), time };
}
