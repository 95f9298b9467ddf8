-- "queue <limit> <lease> <place> <keep for> <push><shown>" takes the key, or waits for it.
-- "try", with the same text, takes it or is busy.
-- <place> is the one that the claim was last given, or 0. Its record as a waiter is kept for <keep for> ms.
--
-- Returns  the fence; or { 'granted', fence } for one that must not be passed along
--          { 'queued', place, ms after which to ask again or 0, 1 if it had lost its place or else 0 }
--          { 'busy', a holder }
-- uses records
-- uses queue
-- uses renew

local function granted(fence)
  return isPassable(fence) and tonumber(fence) or { 'granted', tonumber(fence) }
end

-- Places count on from the clock in µs, which is above FIRST_PLACE. So a place given by an earlier queue of this key is
-- ahead of every later one.
local function nextPlace()
  local place = call('HINCRBY', lock, LAST_PLACE, '1')
  if place >= FIRST_PLACE then return place end
  call('HSET', lock, LAST_PLACE, microsText)
  return micros
end

-- A try never overtakes a waiter.
local function try(id, limit, lease, shown)
  local state = advance()
  local reply = { 'busy' }
  if not (state.head or state.isUnfinished) and (not state.holder or hasRoom(termsOf(limit, shown))) then
    local fence = nextFence()
    addHolder(id, holderRecord(fence, limit, shown), limit, now + lease)
    state.holder, state.dueAt, reply = id, math.min(state.dueAt, now + lease), granted(fence)
  elseif state.holder then
    reply[2] = describe(state.holder, call('HGET', lock, state.holder), 0)
  end
  settle(state)
  return reply
end

-- Writes the waiter's record, and gives it a place unless its `score` in the queue says that it has one.
local function enqueue(id, score, limit, lease, formerPlace, keepFor, rest)
  lastsUntil = math.max(lastsUntil, now + keepFor)
  call('HSET', lock, id, 'W ' .. limit .. ' ' .. lease .. ' ' .. whole(now + keepFor) .. ' ' .. ownStamp .. rest)
  local place = score - FIRST_PLACE
  if place < 0 then
    place = nextPlace()
    if formerPlace ~= '0' then place = math.min(place, tonumber(formerPlace)) end
    call('ZADD', queue, whole(FIRST_PLACE + place), id)
  end

  local state = advance(id)
  settle(state)
  if state.fence then return granted(state.fence) end
  -- Nobody releases a key that is only kept for minHold, so its first waiter comes back when it is due.
  local isDueSoon = state.isUnfinished or (state.head == id and isKept(state.holder))
  local hadLostPlace = formerPlace ~= '0' and score < FIRST_PLACE
  return { 'queued', math.floor(place), isDueSoon and math.floor(state.dueAt - now) or 0, hadLostPlace and 1 or 0 }
end

local function acquire(id, text, willQueue)
  local limit, lease, place, keepFor, push, shown = string.match(text, '^(%d+) (%d+) (%d+) (%d+) (%d)(.*)$')
  -- The lock may be free.
  if place == '0' and lock ~= contended then
    local fence = nextFence()
    if call('SET', lock, id .. ' ' .. holderRecord(fence, limit, shown), 'NX', 'PX', lease) then return granted(fence) end
  end

  -- It may have a sole holder, which is this very claim if the request is a repeat.
  local soleId, record = soleHolder()
  if soleId == id then
    renewSole(id, record, lease, shown)
    return granted(parseHolder(record))
  elseif soleId then
    local soleLimit, soleWeight = holderTerms(record)
    local ownLimit, ownWeight = termsOf(limit, shown)
    local fits = soleWeight + ownWeight <= math.min(soleLimit, ownLimit)
    if not (willQueue or fits) then return { 'busy', describe(soleId, record, 0) } end
    convertToHash(soleId, record)
  end

  -- The claim may be a holder in the hash already, since it was let in while it waited.
  local score = soleId and 0 or tonumber(call('ZSCORE', queue, id) or 0)
  if score > 0 and score < FIRST_PLACE then
    record = score > now and call('HGET', lock, id)
    if parseHolder(record) then
      renewInHash(id, record, lease, shown)
      return granted(parseHolder(record))
    end
    remove(id)
  end
  if not willQueue then return try(id, limit, lease, shown) end
  return enqueue(id, score, limit, lease, place, keepFor, ' ' .. whole(now) .. ' ' .. push .. shown)
end

commands.try = { function(id, text) return acquire(id, text, false) end, LOCK_KEYS, LOCK_ARGUMENTS }
commands.queue = { function(id, text) return acquire(id, text, true) end, LOCK_KEYS, LOCK_ARGUMENTS }
