#!lua flags=allow-oom
-- Ends the lease of an instance that is shutting down, so that no purge waits for it.
local leases, holder, channel = KEYS[1], ARGV[1], ARGV[2]

redis.call('ZADD', leases, 0, holder)
return redis.call('PUBLISH', channel, 'left ' .. holder)
