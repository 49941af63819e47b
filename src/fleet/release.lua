-- Lets go of a lock and wakes its waiters, for its owner only.
-- With more keys, stores a value under each (a ttl of 0 never expires) in place of the locked record.
-- With only more arguments, leaves a backoff in place of the lock.
local record, lock = KEYS[1], KEYS[2]
local token, channel = ARGV[1], ARGV[2]

if redis.pcall('GET', lock) ~= token then
  return 0
end

-- A full Redis refuses only a script's first write, so the store has to come before any DEL.
local failure, replaced = nil, false
for i = 3, #KEYS do
  local value, ttl = ARGV[2 * i - 3], ARGV[2 * i - 2]
  local reply = ttl == '0' and redis.pcall('SET', KEYS[i], value) or redis.pcall('SET', KEYS[i], value, 'PX', ttl)
  failure = failure or (reply.err and reply)
  replaced = replaced or (KEYS[i] == record and not reply.err)
end
if #KEYS > 2 and not replaced then
  redis.call('DEL', record)
end

redis.call('DEL', lock)
if #KEYS == 2 and #ARGV == 4 then
  redis.call('SET', lock, 'backoff ' .. ARGV[3], 'PX', ARGV[4])
end
redis.call('PUBLISH', channel, record)
return failure or 1
