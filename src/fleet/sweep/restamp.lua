#!lua flags=allow-oom
-- Overwrites a record's position in the purge log, if it is still the copy with this id.
local record, id, offset, position = KEYS[1], ARGV[1], ARGV[2], ARGV[3]

if redis.pcall('GETRANGE', record, 0, #id - 1) == id then
  return redis.call('SETRANGE', record, offset, position)
end
return 0
