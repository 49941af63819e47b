-- A token bucket, kept as the time when it will be full again (GCRA).
-- Returns 0 and takes a token, or else the microseconds until there is one.
local bucket, interval, burst = KEYS[1], tonumber(ARGV[1]), tonumber(ARGV[2])

local clock = redis.call('TIME')
local now = clock[1] * 1000000 + clock[2]
local depth = burst * interval
local full_at = math.min(math.max(tonumber(redis.pcall('GET', bucket) or 0) or 0, now), now + depth) + interval

if full_at - now > depth then
  return full_at - now - depth
end
redis.call('SET', bucket, full_at, 'PX', math.ceil((full_at - now) / 1000))
return 0
