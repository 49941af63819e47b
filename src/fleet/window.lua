-- A sliding window, kept as the times of the last `count` calls, the newest first.
-- Returns the microseconds until the next call may go, and books it unless that is over `patience`.
local calls = KEYS[1]
local count, period, patience = tonumber(ARGV[1]), tonumber(ARGV[2]), tonumber(ARGV[3])

local clock = redis.call('TIME')
local now = clock[1] * 1000000 + clock[2]

local oldest = redis.pcall('LINDEX', calls, count - 1)
if type(oldest) == 'table' then
  redis.call('DEL', calls)
end
local wait = math.max((tonumber(oldest or 0) or 0) + period - now, 0)

if wait <= patience then
  redis.call('LPUSH', calls, now + wait)
  redis.call('LTRIM', calls, 0, count - 1)
  redis.call('PEXPIRE', calls, math.ceil((wait + period) / 1000))
end
return wait
