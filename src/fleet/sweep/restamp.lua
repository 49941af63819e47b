#!lua flags=allow-oom
-- Overwrites a record's position in the purge log, if it is still the copy with this id.
-- Returns 0 if the ACL forbids that.
local record, id, offset, position = KEYS[1], ARGV[1], ARGV[2], ARGV[3]

if redis.pcall('GETRANGE', record, 0, #id - 1) ~= id then
  return 1
end
return type(redis.pcall('SETRANGE', record, offset, position)) == 'number' and 1 or 0
