#!lua flags=allow-oom
-- Gives out turns at a cursor, one at a time, and keeps where the last turn left it.
-- The value is `latest finished cursor`: the latest turn, the latest one that was finished, and the cursor.
-- A turn is named by the time at which it began.
--
-- With two arguments this asks for a turn, and with four it finishes one.
-- Returns {1 if the caller got a turn, latest, finished, cursor}.
local key, lease, lifetime = KEYS[1], tonumber(ARGV[1]), ARGV[2]
local finishing, new_cursor = tonumber(ARGV[3]), ARGV[4]

local clock = redis.call('TIME')
local now = clock[1] * 1000000 + clock[2]

local stored = redis.pcall('GET', key)
local latest, finished, cursor = (type(stored) == 'string' and stored or ''):match('^(%d+) (%d+) (.*)$')
latest, finished, cursor = tonumber(latest) or 0, tonumber(finished) or 0, cursor or ''
-- A turn from the future dates from before the clock was set back.
if latest > now + lease then
  latest, finished = 0, 0
end

local granted = 0
if finishing and finished < finishing and finishing <= latest then
  finished, cursor = finishing, new_cursor
elseif not finishing and (finished == latest or now > latest + lease) then
  granted, latest = 1, math.max(now, latest + 1)
else
  return { granted, latest, finished, cursor }
end
redis.call('SET', key, string.format('%d %d ', latest, finished) .. cursor, 'PX', lifetime)
return { granted, latest, finished, cursor }
