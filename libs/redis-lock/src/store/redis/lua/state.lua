-- How a lock is stored. Processes of different releases share these keys, so what follows is a stored format.
--
--   mark    string   the highest fence given out in the key's bucket
--   lock    string   "<id> <holder>", while one holder has the key and nobody else has asked for it. Its TTL is the lease.
--           hash     otherwise: <id> -> <holder> or <waiter>, and "arrivals" -> a counter
--   queue   zset     beside the hash, in three bands of scores:
--                      "=<id>"  a holder's limit            1 to 1e9
--                      <id>     a holder's expiry, in ms    below 1e15
--                      <id>     a waiter's arrival          from 1e15
--
--   id      "<host>:<pid>/<nonce>#<number>", followed by "+" once it is only kept for minHold
--   holder  "H <fence> <limit> <granted at, in µs>"
--   waiter  "W <limit> <lease> <drops out at, in ms> <the sender's stamp on its last heartbeat>"
--
-- Fences have 16 digits and Lua prints 14, so they travel as text, or through whole().

local FIRST_EXPIRY, LAST_EXPIRY, FIRST_ARRIVAL = '(1e9', '(1e15', '1e15'
local WAITER_TTL = 2000

-- The keys of the command being run.
local lock, queue, mark

local function whole(number)
  return string.format('%.0f', number)
end

if not micros then micros, microsText = readClock() end
local now = math.floor(micros / 1000)

-- The clock outlives a flush, and the mark outlives a clock that is set back.
-- This write allocates, so a Redis that is out of memory refuses the command that starts with it.
local function nextFence()
  local last = call('SET', mark, microsText, 'GET')
  if not last or tonumber(last) < micros then return microsText end
  local fence = whole(last + 1)
  call('SET', mark, fence)
  return fence
end

-- Fences above a grant's are safe to pass along because the clock will be beyond them, even if nobody reports them.
-- That does not hold while the mark is ahead of the clock by more than one script's own grants can explain.
local function isPassable(fence)
  return fence == microsText or tonumber(fence) <= micros + 1000
end

local function holderRecord(fence, limit)
  return 'H ' .. fence .. ' ' .. limit .. ' ' .. microsText
end

local function parseHolder(record)
  return string.match(record or '', '^H (%d+) (%d+) (%d+)')
end

-- The id and record of a sole holder. MGET, unlike GET, takes a hash for a missing key.
local function soleHolder()
  local value = call('MGET', lock)[1]
  if value then return string.match(value, '^(%S+) (.*)') end
end

local function addHolder(id, record, limit, expiry)
  call('HSET', lock, id, record)
  call('ZADD', queue, expiry, id, limit, '=' .. id)
end

-- Gives whether `id` was a holder. Its first write frees memory, so a full Redis lets the rest of the script run.
local function remove(id)
  local wasHolder = call('ZREM', queue, id, '=' .. id) == 2
  call('HDEL', lock, id)
  return wasHolder
end

-- Turns the string into the hash and the queue.
local function inflate(id, record)
  local ttl = call('PTTL', lock)
  -- The clock is read after the TTL, so that a pause between the two can only lengthen the lease.
  local later = readClock()
  local _, limit = parseHolder(record)
  call('DEL', lock, queue)
  addHolder(id, record, limit, math.floor(later / 1000) + ttl + 1)
end

local function dropExpiredHolders()
  for _, id in ipairs(call('ZRANGEBYSCORE', queue, FIRST_EXPIRY, now, 'LIMIT', '0', '256')) do remove(id) end
end

-- Ends every change to the hash: the keys outlive their last holder and waiter, and no more.
local function setExpiry()
  local last = call('ZREVRANGEBYSCORE', queue, LAST_EXPIRY, FIRST_EXPIRY, 'WITHSCORES', 'LIMIT', '0', '1')[2]
  local expiry = whole(math.max(tonumber(last or 0), now + WAITER_TTL))
  if call('PEXPIREAT', queue, expiry) == 1 then call('PEXPIREAT', lock, expiry) else call('DEL', lock) end
end
