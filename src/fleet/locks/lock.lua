-- Takes the lock on a record, unless the record is no longer the copy that the caller has seen.
-- A caller that has seen none so reads and locks in one round trip.
-- Returns {0} busy, {1, the record's id} locked, {2, start of the value, its length} changed,
-- or {3, backoff, milliseconds} backing off.
-- Every miss runs this, so its numbers stay text where they can: Redis is slow to convert them.
local record, lock = KEYS[1], KEYS[2]
local token, lease, despite_backoff = ARGV[1], ARGV[2], ARGV[3] == '1'
local id_last_byte, seen, most = ARGV[4], ARGV[5], ARGV[6]

-- An error here is a key of another type, which counts as no record.
local id = redis.pcall('GETRANGE', record, '0', id_last_byte)
id = type(id) == 'string' and id or ''
if most ~= '0' and id ~= '' and id ~= seen then
  return { 2, redis.call('GETRANGE', record, 0, most - 1), redis.call('STRLEN', record) }
end

-- Nothing comes back if the lock was free. Anything else, an error included, needs a closer look.
if not redis.pcall('SET', lock, token, 'NX', 'GET', 'PX', lease) then
  return { 1, id }
end

local holder = redis.pcall('GET', lock)
if holder == token then
  return { 1, id }
elseif holder then
  local text, left = type(holder) == 'string' and holder or '', redis.call('PTTL', lock)
  local backoff, length = text:match('^backoff (.*) for (%d+)$')
  if left >= 0 and left <= tonumber(lease) and text:find('^owner ') then
    -- An owner announces its release only if a waiter has marked the lock.
    if not text:find('!$') then
      redis.pcall('SET', lock, text .. '!', 'KEEPTTL')
    end
    return { 0 }
  elseif backoff and left >= 0 and left <= tonumber(length) and not despite_backoff then
    return { 3, backoff, left }
  end
  -- Anything else is junk or dates from before the clock was set back, and may never expire.
  redis.call('DEL', lock)
end

redis.call('SET', lock, token, 'NX', 'PX', lease)
return { 1, id }
