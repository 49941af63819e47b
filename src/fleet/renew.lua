-- Extends a lock's lease, for its owner only.
local lock, token, lease = KEYS[1], ARGV[1], ARGV[2]

if redis.pcall('GET', lock) == token then
  return redis.call('PEXPIRE', lock, lease)
end
return 0
