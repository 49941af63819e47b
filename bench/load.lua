-- wrk script: sends HEAD .. number .. TAIL for a range of numbers, then prints totals as JSON.
-- Arguments: ORDER FIRST COUNT PAUSE_MS HEAD TAIL [WORDS], where ORDER is "once" or "random".
-- The lines of the file WORDS take the place of the numbers.

local first, count, head, tail
local words = {}

local function numbered(index)
  return head .. (words[index + 1] or string.format("%d", first + index)) .. tail
end

local function each_once()
  -- wrk makes one call to check the request's syntax, and does not send the result.
  local sent, answered = -1, 0
  function request()
    sent = sent + 1
    -- An empty request leaves its connection idle.
    return sent <= count and numbered(math.max(sent - 1, 0)) or ""
  end
  function response()
    answered = answered + 1
    if answered == count then
      -- wrk would sleep out its duration; the caller interrupts it on reading this.
      print("finished")
      io.stdout:flush()
      wrk.thread:stop()
    end
  end
end

function init(args)
  first, count, head, tail = tonumber(args[2]), tonumber(args[3]), args[5], args[6]
  if args[7] then
    for line in io.lines(args[7]) do
      words[#words + 1] = line
    end
  end
  local pause = tonumber(args[4])
  if pause > 0 then
    function delay()
      return pause
    end
  end
  if args[1] == "once" then
    each_once()
  else
    math.randomseed(os.time())
    function request()
      return numbered(math.random(count) - 1)
    end
  end
end

function done(summary, latency)
  local errors = summary.errors
  print(string.format(
    '{"requests": %d, "refused": %d, "broken": %d, "p99_ms": %f}',
    summary.requests,
    errors.status,
    errors.connect + errors.read + errors.write + errors.timeout,
    latency:percentile(99) / 1000
  ))
end
