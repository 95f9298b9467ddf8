-- The queue of a contended lock, and the one rule that admits its head.
--
-- Messages go to the channel of the process that the id names. Other releases read them, so they are a format too:
--   "granted <number> <fence> <stamp> <term> <passable> <contended>"
--   "evicted <number> <fence>"
--   "wake <number>"

local channelPrefix = ARGV[2]

-- How many waiters this script may admit or drop, beyond two for each command, so that it never blocks Redis for long.
local spareSteps = 128

local function tell(id, verb, details)
  local process, number = string.match(id, '^(.*)#(%d+)$')
  -- pcall, because an ACL that denies the channel would otherwise abort the script halfway.
  if process then redis.pcall('PUBLISH', channelPrefix .. process, verb .. ' ' .. number .. details) end
end

local function firstWaiters()
  return call('ZRANGEBYSCORE', queue, FIRST_ARRIVAL, '+inf', 'LIMIT', '0', '2')
end

-- With one more, the holders must exceed neither the newcomer's limit nor any of their own.
local function hasRoom(limit)
  local holders = call('ZCOUNT', queue, FIRST_EXPIRY, LAST_EXPIRY)
  return holders == 0 or (holders < tonumber(limit) and call('ZCOUNT', queue, '1', holders) == 0)
end

-- Admits waiters from the head while they fit, and drops the dead ones on the way.
-- Gives the fence of `asker`, if it got in; and whether there is more to do than this script had time for.
local function advance(asker)
  local askerFence
  for step = 1, math.huge do
    local waiters = firstWaiters()
    local id = waiters[1]
    if not id then return askerFence end
    if step > 2 then
      if spareSteps == 0 then return askerFence, true end
      spareSteps = spareSteps - 1
    end

    local limit, lease, dropsAt, stamp = string.match(call('HGET', lock, id) or '', '^W (%d+) (%d+) (%d+) (%d+)')
    if not limit or tonumber(dropsAt) <= now then
      remove(id)
    elseif not hasRoom(limit) then
      return askerFence
    else
      local fence, expiry = nextFence(), now + lease
      if id == asker then
        askerFence = fence
      else
        -- The waiter may have just died, so it gets no longer than its place in the queue would have lasted.
        -- Both times are at least `term` after the heartbeat that carried `stamp` was sent.
        expiry = math.min(expiry, tonumber(dropsAt))
        local term = tonumber(lease) < WAITER_TTL and lease or WAITER_TTL
        local flags = (isPassable(fence) and ' 1' or ' 0') .. (waiters[2] and ' 1' or ' 0')
        tell(id, 'granted', ' ' .. fence .. ' ' .. stamp .. ' ' .. term .. flags)
      end
      addHolder(id, holderRecord(fence, limit), limit, expiry)
      if limit == '1' or not waiters[2] then return askerFence end
    end
  end
end

-- Nobody releases a key that is only kept for minHold, so its waiters come back when it is due.
local function nextHeartbeat()
  local first = call('ZRANGEBYSCORE', queue, FIRST_EXPIRY, LAST_EXPIRY, 'WITHSCORES', 'LIMIT', '0', '1')
  if first[1] and string.sub(first[1], -1) == '+' then return math.max(1, math.min(600, first[2] - now)) end
  return 600
end
