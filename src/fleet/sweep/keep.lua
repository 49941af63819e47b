#!lua flags=allow-oom
-- Ends the check of a record that stays, if it is still the copy with this id. Overwrites its position
-- in the purge log, unless `position` is empty, and makes it `idle` seconds unused again, unless that is 0.
local record, id, offset, position, idle = KEYS[1], ARGV[1], ARGV[2], ARGV[3], ARGV[4]

if redis.pcall('GETRANGE', record, 0, #id - 1) ~= id then
  return 0
end
if position ~= '' then
  redis.call('SETRANGE', record, offset, position)
end

-- Every read counts as a use in Redis's order of eviction, and only RESTORE can set that back.
-- It changes no content, so replicas need not hear of it, and the record is whole if an ACL refuses it.
local dump = idle ~= '0' and redis.pcall('DUMP', record)
if type(dump) == 'string' then
  local left = redis.call('PTTL', record)
  redis.set_repl(redis.REPL_NONE)
  redis.pcall('RESTORE', record, left < 0 and 0 or math.max(left, 1), dump, 'REPLACE', 'IDLETIME', idle)
end
return 1
