#!lua flags=allow-oom
-- Ends the lease of an instance that is shutting down, so that no purge waits for it.
local leases, joined, holder, channel = KEYS[1], KEYS[2], ARGV[1], ARGV[2]

redis.call('ZADD', leases, 0, holder)
if type(redis.pcall('ZSCORE', joined, holder)) == 'string' then
  redis.call('ZADD', joined, 0, holder)
end
return redis.call('PUBLISH', channel, 'left ' .. holder)
