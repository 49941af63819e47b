-- Goes before a script, so that a real Redis runs it at the simulated time in its last argument.
-- Each time to live is multiplied by SCALE, which makes the real time that passes too small to count.
-- No key has been idle, and the server has the same id as a new simulated one.
local SCALE = 1000000
local server, time = redis, tonumber(table.remove(ARGV))

local function at_virtual_time(run)
  return function(command, ...)
    local words = { ... }
    if command == 'TIME' then
      return { tostring(math.floor(time / 1000000)), tostring(time % 1000000) }
    elseif command == 'OBJECT' or command == 'INFO' then
      return command == 'INFO' and 'run_id:0' or 0
    end
    for i = 2, #words do
      if (command == 'PEXPIRE' and i == 2) or (command == 'SET' and i > 3 and words[i - 1] == 'PX') then
        words[i] = (words[i] + 1) * SCALE - 1
      end
    end
    local reply = run(command, unpack(words))
    return command == 'PTTL' and reply > 0 and math.floor(reply / SCALE) or reply
  end
end

-- The key `clock` holds the time of the last script. Every key ages by what has passed since.
local passed = (time - (server.call('SET', 'clock', time, 'GET') or time)) / 1000
for _, key in ipairs(passed ~= 0 and server.call('KEYS', '*') or {}) do
  local left = server.call('PTTL', key)
  if left > 0 then
    server.call('PEXPIRE', key, left - passed * SCALE)
  end
end

-- luacheck: ignore redis
local redis = { call = at_virtual_time(server.call), pcall = at_virtual_time(server.pcall) }
