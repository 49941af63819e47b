-- Returns the first `length` bytes of a value.
-- This is for a key whose slot is moving, because only scripts follow such a key to its new node.
local key, length = KEYS[1], tonumber(ARGV[1])

return redis.call('GETRANGE', key, 0, length - 1)
