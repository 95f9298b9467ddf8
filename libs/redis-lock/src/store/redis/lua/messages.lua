-- Messages go to the channel of the process that an id names. Other releases read them, so they are a format too:
--
--   "turn <number> <lock>"                               an offer: the claim is let in for a moment, and must ask to stay
--   "yours <number> <fence> <since> <passable> <lock>"   it has its whole lease from <since>, on its own clock
--   "granted <number> <fence> <since> <term> <passable> <contended>"   as the first release sends and reads a "turn"
--   "evicted <number> <fence>"                           the hold with that fence was removed by force
--   "stored <number> <lock>"                             the key has a result, see results.lua
--   "wake <number>"                                      there is a reason to ask again

-- Messages for the sender's own process travel with the running command's reply, as { 'told', the reply, messages... }.
-- This is that table, once there is such a message. batch.lua fills in the reply.
local wrappedReply

-- Returns the process and the claim's number; or nil for the id of a token, or of a hold that is only kept.
local function processOf(id)
  return string.match(id, '^(.*)#(%d+)$')
end

-- Returns whether anybody heard the message.
local function notify(id, verb, details)
  local process, number = processOf(id)
  if not process then return false end
  local message = verb .. ' ' .. number .. details
  if process == ownProcess then
    wrappedReply = wrappedReply or { 'told', false }
    wrappedReply[#wrappedReply + 1] = message
    return true
  end
  -- A server may deny the channel. That error must not end the command halfway, so it counts as nobody hearing.
  local hearers = tryCall('PUBLISH', channelPrefix .. process, message)
  return type(hearers) == 'number' and hearers > 0
end
