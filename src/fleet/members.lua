#!lua flags=no-writes
-- Returns the id in each report of the list of instances that is younger than `lifetime` milliseconds.
-- An instance whose latest report is empty has left.
local roster, lifetime = KEYS[1], tonumber(ARGV[1])

local clock = redis.call('TIME')
local oldest = clock[1] * 1000000 + clock[2] - lifetime * 1000

local is_running, ids = {}, {}
for _, report in ipairs(redis.call('ZRANGE', roster, oldest, '+inf', 'BYSCORE')) do
  local id, content = string.match(report, '^(%x+) (.?)')
  if id then
    is_running[id] = content ~= ''
  end
end
for id, is_listed in pairs(is_running) do
  if is_listed then
    table.insert(ids, id)
  end
end
return ids
