-- Takes or renews the turn to sweep. Returns nothing, or else the position that its holder sweeps up to.
local turn, sweeper, position, lease = KEYS[1], ARGV[1], ARGV[2], ARGV[3]

-- A turn that outlasts a lease is junk, or dates from before the clock was set back.
local held, left = redis.pcall('GET', turn), redis.call('PTTL', turn)
if type(held) == 'string' and left > 0 and left <= tonumber(lease) then
  local holder, theirs = held:match('^(%x+) (%d+)$')
  if holder and holder ~= sweeper then
    return tonumber(theirs)
  end
end

-- After a DEL, even a full Redis takes the SET, and a full Redis is what most needs sweeping.
redis.call('DEL', turn)
redis.call('SET', turn, sweeper .. ' ' .. position, 'PX', lease)
return false
