-- A sliding window, kept as a list of the last `count` calls, the newest first.
-- Returns the microseconds until the next call may go, and books it unless that is over `longest_wait`.
--
-- A call is written `DUE.WAIT`: when it may go, and how long before that it was booked.
local calls = KEYS[1]
local count, period, longest_wait = tonumber(ARGV[1]), tonumber(ARGV[2]), tonumber(ARGV[3])

local clock = redis.call('TIME')
local now = clock[1] * 1000000 + clock[2]

local oldest = redis.pcall('LINDEX', calls, count - 1)
local due, waited = string.match(type(oldest) == 'string' and oldest or '', '^(%d+)%.(%d+)$')
due, waited = tonumber(due) or 0, tonumber(waited) or 0

-- A call that was booked in the future shows that the clock has been set back. The window starts
-- afresh, or it would refuse every call until the clock had made up the step.
if type(oldest) == 'table' or due - waited > now then
  redis.call('DEL', calls)
  due = 0
end

local wait = math.max(due + period - now, 0)
if wait <= longest_wait then
  redis.call('LPUSH', calls, string.format('%d.%d', now + wait, wait))
  redis.call('LTRIM', calls, 0, count - 1)
  redis.call('PEXPIRE', calls, math.ceil((wait + period) / 1000))
end
return wait
