#!lua flags=no-writes
-- Returns {the bytes that Redis uses, its maxmemory}. The script's key only picks the node of a cluster.

-- Some hosted services do not let scripts ask, which counts as having no limit.
local info = redis.pcall('INFO', 'memory')
info = type(info) == 'string' and info or ''
return { tonumber(info:match('\nused_memory:(%d+)')) or 0, tonumber(info:match('\nmaxmemory:(%d+)')) or 0 }
