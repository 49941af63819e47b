-- A token bucket, kept as the time when it will be full again (GCRA).
-- Returns 0 and takes a token, or else the microseconds until there is one.
local bucket, interval, burst = KEYS[1], tonumber(ARGV[1]), tonumber(ARGV[2])

local clock = redis.call('TIME')
local now = clock[1] * 1000000 + clock[2]
local depth = burst * interval
local stored = tonumber(redis.pcall('GET', bucket) or 0) or 0

local function keep(full_at)
  redis.call('SET', bucket, full_at, 'PX', math.ceil((full_at - now) / 1000))
end

-- No bucket is emptier than empty. One that seems so dates from before the clock was set back,
-- or from a larger limit, and is corrected so that it starts to fill.
if stored > now + depth then
  stored = now + depth
  keep(stored)
end

local full_at = math.max(stored, now) + interval
if full_at - now > depth then
  return full_at - now - depth
end
keep(full_at)
return 0
