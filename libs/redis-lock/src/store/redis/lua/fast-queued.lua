-- The fast path for an exclusive lock that has a queue. It takes two steps as acquire.lua and release.lua would: a
-- newcomer joins the queue, and the holder leaves the key to the first waiter. Each returns its reply; or nil in any
-- other case, with the holders and waiters unchanged. That command and the rest of the batch then go to the later stages.
-- By then join() may have raised the counter of places, which only leaves a gap in their numbers.
--
-- Neither step writes a heartbeat, whose score is minus its time, or a new expiry for the lock's keys. A command that
-- needs one of those is left to the later stages too.

local function isHeartbeatDue(due)
  return math.abs(now + (call('ZSCORE', due, HEARTBEAT_OF .. ownProcess) or 0)) >= HEARTBEAT_SPACING_MS
end

-- Returns '' if there is no record. That includes a lock whose hash was evicted while its queue stayed, and which a new
-- holder has made a string since. convertToHash() clears that queue.
local function recordIn(lock, id)
  local record = tryCall('HGET', lock, id)
  return type(record) == 'string' and record or ''
end

local function join(id, text, due, _, lock, queue)
  local terms, keepFor, rest = string.match(text, '^queue (%d+ %d+) 0 (%d+) (.*)')
  if not terms then return end
  -- The key must have a live holder whose true limit is 1, or there might be room for a waiter.
  local holder, expiry = unpack(call('ZRANGEBYSCORE', queue, EXPIRIES_FROM, EXPIRIES_TO, 'WITHSCORES', 'LIMIT', '0', '1'))
  if not holder or tonumber(expiry) <= now or string.sub(holder, -1) == KEPT then return end
  local shown = string.match(recordIn(lock, holder), '^H %d+ 1 %d+(.?.?.?)')
  if shown ~= '' and shown ~= ' 1 ' then return end
  if isHeartbeatDue(due) or call('PTTL', queue) - KEY_MARGIN_MS <= tonumber(keepFor) then return end

  local place = call('HINCRBY', lock, LAST_PLACE, '1')
  -- A counter that does not count on from the clock yet is left to nextPlace().
  if place < FIRST_PLACE then return end
  -- A claim that is in the queue already has sent its request again.
  if call('ZADD', queue, 'NX', string.format('%.0f', FIRST_PLACE + place), id) == 0 then return end
  local dropsAt, askedAt = string.format('%.0f', now + keepFor), string.sub(microsText, 1, -4)
  call('HSET', lock, id, 'W ' .. terms .. ' ' .. dropsAt .. ' ' .. ownStamp .. ' ' .. askedAt .. ' ' .. rest)
  call('ZADD', due, expiry, EXPIRY_OF .. lock)
  return { 'queued', place, 0, 0 }
end

local function handOver(id, _, due, mark, lock, queue)
  -- The queue must start with the two members of this holder, which is then the only one, and go on with two waiters.
  local limit, holder, head, second = unpack(call('ZRANGEBYSCORE', queue, '1', '+inf', 'LIMIT', '0', '4'))
  if not second or holder ~= id or limit ~= LIMIT_OF .. id or isHeartbeatDue(due) then return end
  -- The first waiter must be exclusive, take its grant by message, and be in a live process.
  local lease, dropsAt, stamp, askedAt, shown =
    string.match(recordIn(lock, head), '^W 1 (%d+) (%d+) (%-?%d+) (%d+) 1(.*)')
  if not lease or (shown ~= '' and string.sub(shown, 1, 3) ~= ' 1 ') then return end
  local process, number = string.match(head, '^(.*)#(%d+)$')
  local isOwn, channel = process == ownProcess, channelPrefix .. process
  local heartbeatAt = isOwn and now or -(call('ZSCORE', due, HEARTBEAT_OF .. process) or 0)
  if tonumber(dropsAt) <= now or now - heartbeatAt > HEARTBEAT_SILENCE_MS then return end
  local keysLastFor = call('PTTL', queue) - KEY_MARGIN_MS
  if keysLastFor <= tonumber(lease) or keysLastFor <= PRESUMED_DEAD_MS then return end

  -- A full Redis refuses this write, and then tryCall returns a table. release.lua frees memory first, and works.
  local last = tryCall('SET', mark, microsText, 'GET')
  if type(last) == 'table' then return end
  if last and tonumber(last) >= micros then
    call('SET', mark, last)
    return
  end

  -- As in notifyAdmitted() of queue.lua, "turn" finds out whether the process listens, and only then does "yours" promise
  -- the whole lease. A server that denies the channel counts as nobody hearing.
  local hearers = isOwn and 1 or tryCall('PUBLISH', channel, 'turn ' .. number .. ' ' .. lock)
  local isHeard = type(hearers) == 'number' and hearers > 0
  local endsAt = isHeard and now + lease or math.min(heartbeatAt, now) + PRESUMED_DEAD_MS
  call('ZREM', queue, id, limit)
  call('HDEL', lock, id)
  call('HSET', lock, head, 'H ' .. microsText .. ' 1 ' .. microsText .. shown)
  call('ZADD', queue, endsAt, head, '1', LIMIT_OF .. head)
  call('ZADD', due, endsAt, EXPIRY_OF .. lock, now, ADMISSION_TO .. lock)
  local since = string.format('%.0f', stamp + math.floor((now - askedAt - 1) * SLOWEST_CLOCK))
  local grant = 'yours ' .. number .. ' ' .. microsText .. ' ' .. since .. ' 1 ' .. lock
  if isOwn then return { 'told', DONE, grant } end
  if isHeard then call('PUBLISH', channel, grant) end
  return DONE
end

for i = #replies + 1, (#ARGV - BATCH_ARGUMENTS) / LOCK_ARGUMENTS do
  local id, text = ARGV[i * LOCK_ARGUMENTS], ARGV[i * LOCK_ARGUMENTS + 1]
  local step = text == PLAIN_RELEASE and handOver or join
  local ok, reply = pcall(step, id, text, unpack(KEYS, i * LOCK_KEYS - 3, i * LOCK_KEYS))
  if not reply then break end
  -- The error to expect is a refused write. As in batch.lua, any error becomes the reply of the command that met it.
  replies[i] = ok and reply or type(reply) == 'table' and reply.err or tostring(reply)
end
