#!lua flags=allow-oom
-- Appends markers to a log, trims it, and returns a page of it. The log is bounded, and a purge
-- matters most when memory is short, so this runs on a full Redis too.
--
-- The log is a sorted set from marker to number. Its head, floor and birth are in the same set,
-- negated so that they sort first: eviction takes all of it or none. A marker that is appended
-- again after a loss carries its first number, as `marker@number`.
--
-- Returns {time, head, floor, birth, 1 if the caller is ahead of the log, {member, number, ...}}.
local log = KEYS[1]
local position, from, page = tonumber(ARGV[1]), ARGV[2], ARGV[3]
local capacity, channel = tonumber(ARGV[4]), ARGV[5]
local FIRST_MARKER, OWN = 6, 3

local clock = redis.call('TIME')
local time = clock[1] * 1000000 + clock[2]

local own = redis.pcall('ZMSCORE', log, '#head', '#floor', '#birth')
local head, floor, birth = -(own[1] or 0), -(own[2] or 0), -(own[3] or 0)
local before = head

---Never one that was used before, even by a server that has since failed over.
---@return number
local function next_number()
  head = math.max(head + 1, position + 1, time)
  return head
end

local ahead = 0
if not (own[1] and own[2] and own[3]) then
  redis.call('DEL', log)
  head, floor = 0, 0
  birth = next_number()
elseif head < position then
  ahead = 1
  next_number()
end

for i = FIRST_MARKER, #ARGV do
  local member = ARGV[i]
  if not (member:find('@', 1, true) and redis.call('ZSCORE', log, member)) then
    redis.call('ZADD', log, next_number(), member)
  end
end

if head ~= before then
  redis.call('ZADD', log, -head, '#head', -floor, '#floor', -birth, '#birth')
  local last = redis.call('ZCARD', log) - capacity - 1
  if last >= OWN then
    local trimmed = redis.call('ZRANGE', log, OWN, last, 'WITHSCORES')
    for i = 1, #trimmed, 2 do
      floor = math.max(floor, tonumber(trimmed[i]:match('@(%d+)$') or trimmed[i + 1]))
    end
    redis.call('ZREMRANGEBYRANK', log, OWN, last)
    redis.call('ZADD', log, -floor, '#floor')
  end
  redis.call('PUBLISH', channel, 'log')
end

local markers = redis.call('ZRANGE', log, '(' .. from, head, 'BYSCORE', 'LIMIT', 0, page, 'WITHSCORES')
for i = 2, #markers, 2 do
  markers[i] = tonumber(markers[i])
end
return { time, head, floor, birth, ahead, markers }
