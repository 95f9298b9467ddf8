-- What all the commands of a batch share.

-- Where `call` raises an error, `tryCall` returns it, as a table with the field `err`.
local call, tryCall = redis.call, redis.pcall
local replies = {}

-- Redis's clock in µs, as a number and as text. A batch reads it once, unless it only releases uncontended locks.
local micros, microsText
local function readClock()
  local time = call('TIME')
  -- The seconds have 10 digits. Nine times in ten the microseconds have their 6, and need no padding.
  local text = time[1] .. time[2]
  if #text < 16 then text = time[1] .. string.sub('00000' .. time[2], -6) end
  return time[1] * 1000000 + time[2], text
end

-- The lock that this batch last found taken. There is no use in trying to take that one with a single SET.
local contended
