-- Returns {the first `most` bytes of a record, its length}.
local record, most = KEYS[1], tonumber(ARGV[1])

-- An error here is a key of another type, which counts as no record.
local start = redis.pcall('GETRANGE', record, 0, most - 1)
if type(start) ~= 'string' then
  return { '', 0 }
end
-- An ACL from version 0.1 does not allow STRLEN.
return { start, #start < most and #start or tonumber(redis.pcall('STRLEN', record)) or #redis.call('GET', record) }
