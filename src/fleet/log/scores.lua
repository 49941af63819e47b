-- Returns the position that each of these markers has in a log, or nothing if the key is not a log.
local log = KEYS[1]

local positions = redis.pcall('ZMSCORE', log, unpack(ARGV))
return positions.err and {} or positions
