#!lua flags=allow-oom
-- Marks lost instances as removable from `joined`, so that no instance that starts later misses them again.
local joined = KEYS[1]

for _, holder in ipairs(ARGV) do
  if type(redis.pcall('ZSCORE', joined, holder)) == 'string' then
    redis.call('ZADD', joined, 0, holder)
  end
end
return 0
