-- "inspect" reads the lock.
-- "evict <versions, with spaces between them>" removes the holders that have those versions, and notifies them.
-- Both return { how many wait, holders... }, as it was before the command.
-- uses records
-- uses queue

local function countWaiters()
  local count = call('ZCOUNT', queue, PLACES_FROM, '+inf')
  -- Reading every record of a long queue would block Redis, so there the few that have dropped out are counted too.
  if count == 0 or count > MOST_INSPECTED then return count end
  for _, record in ipairs(call('HVALS', lock)) do
    local dropsAt = string.match(record, '^W %d+ %d+ (%d+)')
    if dropsAt and tonumber(dropsAt) <= now then count = count - 1 end
  end
  return count
end

local function inspect()
  local soleId, record = soleHolder()
  if soleId then
    local expiresIn = call('PTTL', lock)
    -- A key lasts through the millisecond in which its TTL is 0, and a try would still find it taken.
    return { 0, expiresIn >= 0 and describe(soleId, record, expiresIn) or nil }
  end
  local state = { countWaiters() }
  local holders = call('ZRANGEBYSCORE', queue, now + 1, EXPIRIES_TO, 'WITHSCORES')
  for i = 1, #holders, 2 do
    state[#state + 1] = describe(holders[i], call('HGET', lock, holders[i]), holders[i + 1] - now)
  end
  return state
end

local function evict(_, versions)
  local isNamed = {}
  for version in string.gmatch(versions, '%S+') do isNamed[version] = true end
  local state, isSole = inspect(), soleHolder()
  for i = 2, #state do
    local id, fence, _, _, _, version = unpack(state[i])
    if isNamed[version] then
      if isSole then call('DEL', lock) else remove(id) end
      notify(id, 'evicted', ' ' .. fence)
    end
  end
  if not isSole then settle(advance()) end
  return state
end

commands.inspect = { inspect, LOCK_KEYS, LOCK_ARGUMENTS }
commands.evict = { evict, LOCK_KEYS, LOCK_ARGUMENTS }
