-- Takes the lock on a record, unless the record is no longer the copy that the caller found wanting.
-- Returns {0} busy, {1} locked, {2, value} changed, or {3, backoff, milliseconds} backing off.
local record, lock = KEYS[1], KEYS[2]
local token, lease, despite_backoff = ARGV[1], tonumber(ARGV[2]), ARGV[3] == '1'
local id_length, wanting = tonumber(ARGV[4]), ARGV[5]

if id_length > 0 then
  -- An error here is a key of another type, which counts as no record.
  local id = redis.pcall('GETRANGE', record, 0, id_length - 1)
  if type(id) == 'string' and id ~= '' and id ~= wanting then
    return { 2, redis.call('GET', record), 0 }
  end
end

local holder = redis.pcall('GET', lock)
if holder == token then
  return { 1, 0, 0 }
elseif holder then
  local text, left = type(holder) == 'string' and holder or '', redis.call('PTTL', lock)
  local backoff = text:match('^backoff (.*)$')
  if left >= 0 and left <= lease and text:find('^owner ') then
    return { 0, 0, 0 }
  elseif left >= 0 and backoff and not despite_backoff then
    return { 3, backoff, left }
  end
  -- Anything else is junk, and may never expire.
  redis.call('DEL', lock)
end

redis.call('SET', lock, token, 'NX', 'PX', lease)
return { 1, 0, 0 }
