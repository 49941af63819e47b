-- Runs several calls of one script, which is defined above this as the function `call`, and returns their replies.
-- Each call has its count of keys and its count of arguments before its arguments.
-- luacheck: read globals call
local replies, key, at = {}, 1, 1

while ARGV[at] do
  local next_key, next_at = key + ARGV[at], at + 2 + ARGV[at + 1]
  local reply = call({ unpack(KEYS, key, next_key - 1) }, { unpack(ARGV, at + 2, next_at - 1) })
  -- A full Redis refuses only a script's first write, so going on would let the other calls past its limit.
  if type(reply) == 'table' and reply.err then
    return reply
  end
  replies[#replies + 1], key, at = reply, next_key, next_at
end
return replies
