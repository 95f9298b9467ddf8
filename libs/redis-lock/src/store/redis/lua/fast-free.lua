-- The fast path for locks that nobody else wants. It takes and releases them as acquire.lua and release.lua would, and
-- adds their replies. At the first command that is anything else it stops, and leaves the rest to the later stages.
-- It also stops at a write that is refused, as on a full Redis. A later stage then meets the same refusal and reports it.

local lastText, freeLease, freeHolder, raisedMarks
for i = 1, (#ARGV - BATCH_ARGUMENTS) / LOCK_ARGUMENTS do
  -- These are the third of the command's four keys, and its two arguments.
  local lock, id, text = KEYS[i * LOCK_KEYS - 1], ARGV[i * LOCK_ARGUMENTS], ARGV[i * LOCK_ARGUMENTS + 1]
  if text == PLAIN_RELEASE then
    -- The lock must be a string that starts with this claim's id.
    local value = tryCall('MGET', lock)[1]
    if not value or string.find(value, id .. ' ', 1, true) ~= 1 or tryCall('DEL', lock) ~= 1 then break end
    replies[i] = DONE
  else
    -- Most requests of a batch have the same text, which is then parsed once.
    if text ~= lastText then
      local verb, limit, lease, shown = string.match(text, '^(%l+) (%d+) (%d+) 0 %d+ .(.*)')
      if verb ~= 'queue' and verb ~= 'try' then break end
      if not micros then raisedMarks, micros, microsText = {}, readClock() end
      lastText, freeLease, freeHolder = text, lease, ' H ' .. microsText .. ' ' .. limit .. ' ' .. microsText .. shown
    end
    local written = tryCall('SET', lock, id .. freeHolder, 'NX', 'PX', freeLease)
    if not written then contended = lock end
    if not written or written.err then break end

    -- The fence is the time, so the keys of one bucket share it. This loop can grant one key twice, with a release in
    -- between. But that release was sent before the first grant could arrive, so only one caller ever uses the fence.
    local mark = KEYS[i * LOCK_KEYS - 2]
    if not raisedMarks[mark] then
      local last = tryCall('SET', mark, microsText, 'GET')
      -- The time will do as a fence only if the mark was a number below it. If not, the writes are undone for nextFence().
      if last and (tonumber(last) or micros) >= micros then
        if type(last) == 'string' then call('SET', mark, last) end
        call('DEL', lock)
        break
      end
      raisedMarks[mark] = true
    end
    replies[i] = micros
  end
end
