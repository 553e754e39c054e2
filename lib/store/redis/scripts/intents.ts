import { script } from './script.js';

// The intents are one sorted set, scored by the ends of their leases.

/** KEYS: the intents. ARGV: channel, lease, how many to hold, those, and those to drop. */
export const UPDATE_INTENTS = script(`
local channel, lease, held = args(3)
for index = 4 + held, #ARGV do redis.call('ZREM', KEYS[1], ARGV[index]) end
local added = 0
for index = 4, 3 + held do added = added + redis.call('ZADD', KEYS[1], now() + lease, ARGV[index]) end
if added > 0 then publish(channel, 'intent', '') end
`);

/** KEYS: the intents. Returns how many there are, up to one, and those that it leased anew. */
export const TAKE_INTENTS = script(`
local lapsed = redis.call('ZRANGE', KEYS[1], 0, now(), 'BYSCORE', 'LIMIT', 0, 1000)
for _, intent in ipairs(lapsed) do redis.call('ZADD', KEYS[1], now() + ARGV[1], intent) end
return {#redis.call('ZRANGE', KEYS[1], 0, 0), lapsed}
`);
