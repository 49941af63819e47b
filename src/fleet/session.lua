-- Slides a live session's expiry and returns {1, the values of the fields asked for}, or else {0, {}}.
-- A ttl of 0 leaves the expiry as it is.
local session, ttl = KEYS[1], ARGV[1]

if redis.call('TYPE', session).ok ~= 'hash' then
  return { 0, {} }
end
if ttl ~= '0' then
  redis.call('PEXPIRE', session, ttl)
end
return { 1, #ARGV > 1 and redis.call('HMGET', session, unpack(ARGV, 2)) or {} }
