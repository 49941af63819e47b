#!lua flags=allow-oom
-- Notes which run of Redis holds the log. Returns 1 if the last one noted was another: Redis has then
-- restarted from a snapshot, or failed over, and may have lost the newest purges.
local key = KEYS[1]

-- Some hosted services do not let scripts ask. A restart then goes unnoticed.
local info = redis.pcall('INFO', 'server')
local run = type(info) == 'string' and info:match('run_id:(%x+)')
if not run then
  return 0
end

local last = redis.pcall('GET', key)
if last ~= run then
  redis.call('SET', key, run)
end
return (last and last ~= run) and 1 or 0
