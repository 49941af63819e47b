#!lua flags=allow-oom
-- Adds a report to a sorted set from report to time, and drops those that are too old.
-- Returns the reports that are left, the oldest first, if the caller wants them.
local roster, report, lifetime, wants_list = KEYS[1], ARGV[1], tonumber(ARGV[2]), ARGV[3] == '1'

local clock = redis.call('TIME')
local now = clock[1] * 1000000 + clock[2]

-- A key of another type is junk, and a report from the future dates from before the clock was set back.
local newest = redis.pcall('ZRANGE', roster, -1, -1, 'WITHSCORES')
if newest.err or (tonumber(newest[2]) or 0) > now then
  redis.call('DEL', roster)
end

local expired = #redis.call('ZRANGE', roster, '-inf', now - lifetime * 1000, 'BYSCORE')
if expired > 0 then
  redis.call('ZREMRANGEBYRANK', roster, 0, expired - 1)
end
redis.call('ZADD', roster, now, report)
redis.call('PEXPIRE', roster, lifetime)
return wants_list and redis.call('ZRANGE', roster, 0, -1) or {}
