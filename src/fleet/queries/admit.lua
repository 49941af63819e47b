-- Counts a persisted query's text against the cap. Returns the hashes of the oldest texts, which must go to make room.
--
-- The index is a sorted set from `HASH:WEIGHT` to the time of storing. One more member, #weight, holds
-- the sum of the weights, negated so that it sorts first.
local index, hash, weight, cap = KEYS[1], ARGV[1], ARGV[2], tonumber(ARGV[3])

local total = -(tonumber(redis.pcall('ZSCORE', index, '#weight')) or 0)
if total <= 0 then
  redis.call('DEL', index)
  total = 0
end

local clock = redis.call('TIME')
local member = hash .. ':' .. weight
if not redis.call('ZSCORE', index, member) then
  total = total + weight
end
redis.call('ZADD', index, clock[1] * 1000000 + clock[2], member, -total, '#weight')

local evicted = {}
while total > cap do
  local oldest = redis.call('ZRANGE', index, 1, 1)[1]
  if not oldest then
    total = 0
    break
  end
  local its_hash, its_weight = oldest:match('^(%x+):(%d+)$')
  redis.call('ZREMRANGEBYRANK', index, 1, 1)
  evicted[#evicted + 1], total = its_hash, total - (its_weight or 0)
end
redis.call('ZADD', index, -total, '#weight')
return evicted
