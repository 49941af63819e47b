-- Returns the text of a persisted query, or with a `text`, stores it for `lifetime` milliseconds.
local key, lifetime, text = KEYS[1], ARGV[1], ARGV[2]

if text then
  return redis.call('SET', key, text, 'PX', lifetime)
end
return redis.call('GET', key)
