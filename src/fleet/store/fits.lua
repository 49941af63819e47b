#!lua flags=no-writes
-- Returns 0 if Redis would refuse an argument of this length, and otherwise 1.
-- GETBIT holds its offset to the same proto-max-bulk-len, and unlike CONFIG GET, hosted services allow it.
local key, length = KEYS[1], ARGV[1]

local reply = redis.pcall('GETBIT', key, (length - 1) * 8)
return type(reply) == 'table' and reply.err:find('out of range') and 0 or 1
