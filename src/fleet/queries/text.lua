-- Returns the text of a persisted query. With a `lifetime` in milliseconds it stores `text`, or for 0 deletes the text.
local key, lifetime, text = KEYS[1], ARGV[1], ARGV[2]

if lifetime == '0' then
  return redis.call('UNLINK', key)
elseif lifetime then
  return redis.call('SET', key, text, 'PX', lifetime)
end
return redis.call('GET', key)
