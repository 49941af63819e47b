-- Lets go of a lock and wakes its waiters, for its owner only.
-- With more keys, stores a value under each (a ttl of 0 never expires) in place of the locked record.
-- With only more arguments, leaves a backoff in place of the lock.
--
-- `id` is that of the record when it was locked. If `body_start` is not 0, the first value is only
-- a head, and the rest of it is what that record holds from this offset on.
local record, lock = KEYS[1], KEYS[2]
local token, channel, id_last_byte, id, body_start = ARGV[1], ARGV[2], ARGV[3], ARGV[4], ARGV[5]
local FIRST_VALUE = 6
local SUPERSEDED, RELEASED, UNANNOUNCED, BODY_GONE = 0, 1, 2, 3

local function present_id()
  return redis.pcall('GETRANGE', record, '0', id_last_byte)
end

local holder = redis.pcall('GET', lock)
local is_awaited = holder ~= token and holder == token .. '!'
if holder ~= token and not is_awaited then
  -- A lock that has lapsed or been evicted is as good as held, if nobody has stored a copy since.
  local present = not holder and #KEYS > 2 and present_id()
  if present ~= id and present ~= '' then
    return SUPERSEDED
  end
end

local body = ''
if body_start ~= '0' then
  if present_id() ~= id then
    return BODY_GONE
  end
  body = redis.call('GETRANGE', record, body_start, -1)
end

-- A full Redis refuses only a script's first write, so the store has to come before any DEL.
local failure, replaced = nil, false
for i = 3, #KEYS do
  local at = FIRST_VALUE + 2 * (i - 3)
  local value, ttl = ARGV[at] .. (i == 3 and body or ''), ARGV[at + 1]
  local reply = ttl == '0' and redis.pcall('SET', KEYS[i], value) or redis.pcall('SET', KEYS[i], value, 'PX', ttl)
  failure = failure or (reply.err and reply)
  replaced = replaced or (KEYS[i] == record and not reply.err)
end
if #KEYS > 2 and not replaced then
  redis.call('DEL', record)
end

redis.call('DEL', lock)
if #KEYS == 2 and ARGV[FIRST_VALUE] then
  local backoff, length = ARGV[FIRST_VALUE], ARGV[FIRST_VALUE + 1]
  redis.call('SET', lock, 'backoff ' .. backoff .. ' for ' .. length, 'PX', length)
end
-- Where pub/sub is sharded, a script cannot publish to another slot than its own.
local is_unannounced = is_awaited and type(redis.pcall('PUBLISH', channel, record)) == 'table'
return failure or (is_unannounced and UNANNOUNCED or RELEASED)
