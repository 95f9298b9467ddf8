-- "release <the last fence that was passed along, or 0> <ms for which the key stays taken>" ends a hold or a wait.
-- Returns DONE if the claim held the key, or else GONE.
-- uses records
-- uses queue

-- Raises the mark to a fence that a holder has passed along, in case the clock is set back before the next grant.
local function reportFence(fence)
  -- The error to expect is that of a full Redis, when the release had nothing to remove. The release must still succeed.
  if fence ~= '0' and tonumber(fence) > tonumber(call('GET', mark) or 0) then tryCall('SET', mark, fence) end
end

-- A hold that is kept for minHold changes its id, so that no repeated or late command of its claim can touch it.
local function release(id, text)
  local lastFence, keepFor = string.match(text, '^(%d+) (%d+)')
  local soleId, record = soleHolder()
  if soleId then
    if soleId == id then
      call('DEL', lock)
      if keepFor ~= '0' then call('SET', lock, id .. KEPT .. ' ' .. record, 'PX', keepFor) end
    end
    reportFence(lastFence)
    return soleId == id and DONE or GONE
  end

  local kept = keepFor ~= '0' and liveHolder(id)
  local wasHolder = remove(id)
  reportFence(lastFence)
  if kept then addHolder(id .. KEPT, kept, select(2, parseHolder(kept)), now + keepFor) end
  local state = advance()
  -- Nobody releases a kept hold, so the first waiter must ask to learn when it ends. That is news to the first waiter if
  -- the hold has just been kept, or if the claim that left was the waiter ahead of it.
  if state.head and (kept or (not wasHolder and isKept(state.holder))) then notify(state.head, 'wake', '') end
  settle(state)
  return wasHolder and DONE or GONE
end

commands.release = { release, LOCK_KEYS, LOCK_ARGUMENTS }
