#!lua flags=no-writes
-- Returns the start of a record, its length, and how many seconds it had been unused before this read.
local record, most = KEYS[1], ARGV[1]

-- Redis keeps no idle time under an LFU policy, and then this is an error.
local idle = tonumber(redis.pcall('OBJECT', 'IDLETIME', record)) or 0
return { redis.call('GETRANGE', record, 0, most - 1), redis.call('STRLEN', record), idle }
