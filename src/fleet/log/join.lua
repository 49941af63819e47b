#!lua flags=allow-oom
-- Notes that the caller is running. To a caller that has just started, it hands over the instances that
-- have neither left nor kept their leases, so that one which crashed with no other watching is still missed.
--
-- `joined` is a sorted set with no expiry. A score of 1 means running, and 0 that it can be removed.
local leases, joined, caller = KEYS[1], KEYS[2], ARGV[1]
local lease, is_new = tonumber(ARGV[2]), ARGV[3] == 'new'

if type(redis.pcall('ZADD', joined, 1, caller)) == 'table' then
  redis.call('DEL', joined)
  redis.call('ZADD', joined, 1, caller)
end

local clock = redis.call('TIME')
local time = clock[1] * 1000000 + clock[2]
-- Without a lease, the caller would seem missing to an instance that starts at the same moment.
redis.pcall('ZADD', leases, time + lease, caller)
if not is_new then
  return {}
end

local missing = {}
for _, holder in ipairs(redis.call('ZRANGE', joined, 1, 1, 'BYSCORE')) do
  local expiry = redis.pcall('ZSCORE', leases, holder)
  if holder ~= caller and (type(expiry) ~= 'string' or tonumber(expiry) < time) then
    missing[#missing + 1] = holder
    redis.call('ZADD', joined, 0, holder)
  end
end

local removable = #redis.call('ZRANGE', joined, 0, 0, 'BYSCORE')
if removable > 0 then
  redis.call('ZREMRANGEBYRANK', joined, 0, removable - 1)
end
return missing
