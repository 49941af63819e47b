-- Takes or renews the turn to sweep, unless another pass will do for the caller: one that is under way,
-- or one that has swept up to `needed`. Returns nothing, or else the position that this other pass sweeps up to.
-- With a lease of 0, it ends the turn and records that the caller's pass is done.
local turn, sweeper, lease = KEYS[1], ARGV[1], ARGV[4]
local position, needed = ARGV[2], tonumber(ARGV[3])

local held, left = redis.pcall('GET', turn), redis.call('PTTL', turn)
if type(held) == 'string' then
  local holder, theirs = held:match('^(%w+) (%d+)$')
  theirs = tonumber(theirs)
  -- A turn that outlasts a lease is junk, or dates from before the clock was set back.
  local is_running = holder and holder ~= sweeper and left > 0 and left <= tonumber(lease)
  if is_running or (holder == 'done' and theirs >= needed and theirs <= tonumber(position)) then
    return theirs
  end
end

-- After a DEL, even a full Redis takes the SET, and a full Redis is what most needs sweeping.
redis.call('DEL', turn)
if lease == '0' then
  redis.call('SET', turn, 'done ' .. position)
else
  redis.call('SET', turn, sweeper .. ' ' .. position, 'PX', lease)
end
return false
