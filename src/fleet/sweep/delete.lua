-- Deletes a record, if it is still the copy with this id.
local record, id = KEYS[1], ARGV[1]

if redis.pcall('GETRANGE', record, 0, #id - 1) == id then
  return redis.call('UNLINK', record)
end
return 0
