-- Returns {the first `most` bytes of a record, its length}.
local record, most = KEYS[1], tonumber(ARGV[1])

-- An error here is a key of another type, which counts as no record.
local start = redis.pcall('GETRANGE', record, 0, most - 1)
if type(start) ~= 'string' then
  return { '', 0 }
end
return { start, #start < most and #start or redis.call('STRLEN', record) }
