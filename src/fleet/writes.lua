#!lua flags=allow-oom
-- Passes batches of recorded writes between instances, in a sorted set from batch to time.
-- The member 'wanted' says that some instance reads them. Without it, nothing is stored.
-- Returns the time, whether writes are wanted, and for a reader, the batches that came `after` a time.
local feed, batch, is_reader, after = KEYS[1], ARGV[1], ARGV[2] == '1', ARGV[3]
local lifetime = tonumber(ARGV[4])

local clock = redis.call('TIME')
local now = clock[1] * 1000000 + clock[2]

-- A key of another type is junk, and a batch from the future dates from before the clock was set back.
local newest = redis.pcall('ZRANGE', feed, -1, -1, 'WITHSCORES')
if newest.err or (tonumber(newest[2]) or 0) > now then
  redis.call('DEL', feed)
end

local expired = #redis.call('ZRANGE', feed, '-inf', now - lifetime * 1000, 'BYSCORE')
if expired > 0 then
  redis.call('ZREMRANGEBYRANK', feed, 0, expired - 1)
end
if is_reader then
  redis.call('ZADD', feed, now, 'wanted')
end
if not redis.call('ZSCORE', feed, 'wanted') then
  return { now, 0 }
end

local batches = is_reader and redis.call('ZRANGE', feed, '(' .. after, '+inf', 'BYSCORE') or {}
if batch ~= '' then
  redis.call('ZADD', feed, now, batch)
end
redis.call('PEXPIRE', feed, lifetime)
return { now, 1, batches }
