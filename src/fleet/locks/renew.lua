-- Extends a lock's lease, for its owner only. A waiter may have added a mark to the owner's token.
local lock, token, lease = KEYS[1], ARGV[1], ARGV[2]

local holder = redis.pcall('GET', lock)
if holder == token or holder == token .. '!' then
  return redis.call('PEXPIRE', lock, lease)
end
return 0
