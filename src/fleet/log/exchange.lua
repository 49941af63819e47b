#!lua flags=allow-oom
-- Renews the caller's lease, appends its markers to a log, reads a page of the log and trims it.
-- The log is bounded, and a purge matters most when memory is short, so this runs on a full Redis too.
--
-- The log is a sorted set from marker to position. Three more members hold its last position
-- (#head), how far it has been trimmed (#floor) and where it was created (#birth). They are in the
-- same set so that eviction takes all of it or none, and negated so that they sort first.
-- A marker that is appended again after a loss carries its first position, as `marker@position`.
--
-- Returns {time, head, trimmed_up_to, log_start, 1 if the caller is ahead of the log,
-- {member, position, ...}, leaseholders}.
local log, leases = KEYS[1], KEYS[2]
local caller_position, from = tonumber(ARGV[1]), ARGV[2]
local page, capacity = tonumber(ARGV[3]), tonumber(ARGV[4])
local caller, lease = ARGV[5], tonumber(ARGV[6])
local channel = ARGV[7]
local FIRST_MARKER, OWN_MEMBERS = 8, 3

local clock = redis.call('TIME')
local time = clock[1] * 1000000 + clock[2]

-- Leases are a sorted set from holder to expiry. An expiry that is too far ahead is from before
-- the clock was set back. Its holder may be alive or dead, so it gets one more lease.
local function renew_lease()
  if type(redis.pcall('ZADD', leases, time + lease, caller)) == 'table' then
    redis.call('DEL', leases)
    redis.call('ZADD', leases, time + lease, caller)
  end
  local holders = redis.call('ZRANGE', leases, time, time + lease, 'BYSCORE')
  if redis.call('ZCARD', leases) > #holders then
    for _, holder in ipairs(redis.call('ZRANGE', leases, time + lease + 1, '+inf', 'BYSCORE')) do
      redis.call('ZADD', leases, time + lease, holder)
      holders[#holders + 1] = holder
    end
    redis.call('ZREMRANGEBYRANK', leases, 0, -#holders - 1)
  end
  return holders
end

local own = redis.pcall('ZMSCORE', log, '#head', '#floor', '#birth')
local head, trimmed_up_to, log_start = -(own[1] or 0), -(own[2] or 0), -(own[3] or 0)
local head_before = head

-- A position is never used twice, even by a server that has since failed over.
local function next_position()
  head = math.max(head + 1, caller_position + 1, time)
  return head
end

local ahead = 0
if not (own[1] and own[2] and own[3]) then
  redis.call('DEL', log)
  head, trimmed_up_to = 0, 0
  log_start = next_position()
elseif head < caller_position then
  ahead = 1
  next_position()
end

local appended = {}
for i = FIRST_MARKER, #ARGV do
  local member = ARGV[i]
  if not (member:find('@', 1, true) and redis.call('ZSCORE', log, member)) then
    redis.call('ZADD', log, next_position(), member)
    appended[#appended + 1] = string.format('%s %d', member, head)
  end
end

-- The page is read before trimming, so that the caller sees its own markers even in a small log.
local markers = {}
if head > tonumber(from) then
  markers = redis.call('ZRANGE', log, '(' .. from, head, 'BYSCORE', 'LIMIT', 0, page, 'WITHSCORES')
end

if head ~= head_before then
  local now_trimmed_up_to, last = trimmed_up_to, redis.call('ZCARD', log) - capacity - 1
  if last >= OWN_MEMBERS then
    local trimmed = redis.call('ZRANGE', log, OWN_MEMBERS, last, 'WITHSCORES')
    for i = 1, #trimmed, 2 do
      now_trimmed_up_to = math.max(now_trimmed_up_to, tonumber(trimmed[i]:match('@(%d+)$') or trimmed[i + 1]))
    end
    redis.call('ZREMRANGEBYRANK', log, OWN_MEMBERS, last)
  end
  redis.call('ZADD', log, -head, '#head', -now_trimmed_up_to, '#floor', -log_start, '#birth')

  -- Instances also poll, so a notice that cannot be published must not fail the purge.
  local notice = string.format('appended %s %d %d %d ', caller, log_start, head_before, head)
  redis.pcall('PUBLISH', channel, notice .. table.concat(appended, ' '))
end

return { time, head, trimmed_up_to, log_start, ahead, markers, renew_lease() }
