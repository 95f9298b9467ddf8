-- The script, which runs a batch of commands. Start reading here, and go on with records.lua.
--
-- KEYS     for each command, as many as it needs of: due, mark, lock, queue (see records.lua), and one of its own
-- ARGV[1]  "<the sender's own clock as it sent the batch, in ms> <the prefix of the channels>"
-- ARGV[2+] for each command: the id of its claim, "<verb> <text>", and any argument of its own. A command that is for no
--          claim has the sender's id with the number 0.
--
-- Returns a list with the reply of each command, as the command's file describes. For a batch of one it returns just that
-- reply, since a list would add a tenth to the cost of a free lock. A command that fails replies with the error's
-- text. One that has messages for the sender's own process replies { 'told', its reply, messages... }.
--
-- Every command keeps to these rules:
-- * It is safe to run twice, since a reply can be lost. It is also safe to run late: see versions.lua.
-- * A Redis that is out of memory checks only a script's first write, and allows one that can only free memory. So a
--   command that makes a new lock starts with a write that allocates, and any other command with one that frees.
-- * A number in a reply is an integer. Redis would cut off a fraction, but Dragonfly, whose Lua 5.4 tells 1.0 from 1,
--   returns any float as text. So a number that comes from a division or from a score goes through math.floor.
--
-- A line "-- uses <file>" stands for that file, the first time that it is met. Names in capitals are in constants.lua.
--
-- Lua builds every function of a script anew for each call, which costs more than taking a free lock. So the script has
-- three stages, and builds the functions of each only if the one before has left a command over.

-- Stage 1: the fast paths, for the commonest cases.
-- uses context
-- uses fast-free
if #replies * LOCK_ARGUMENTS + BATCH_ARGUMENTS == #ARGV then return #replies > 1 and replies or replies[1] end
-- uses now
-- uses fast-queued
if #replies * LOCK_ARGUMENTS + BATCH_ARGUMENTS == #ARGV then return #replies > 1 and replies or replies[1] end

-- Stage 2: every case of the commands that plain locks need.
-- uses acquire
-- uses renew
-- uses release
-- uses heartbeat

-- Stage 3: the commands of features and operators.
local function addOtherCommands()
  -- uses inspect
  -- uses results
  -- uses tokens
end

local keyAt, argumentAt = #replies * LOCK_KEYS, #replies * LOCK_ARGUMENTS + BATCH_ARGUMENTS
while argumentAt < #ARGV do
  local verb, text = string.match(ARGV[argumentAt + 2], '^(%a+) ?(.*)$')
  if not commands[verb] then addOtherCommands() end
  local run, keyCount, argumentCount = unpack(commands[verb])
  due, mark, lock, queue = unpack(KEYS, keyAt + 1, keyAt + LOCK_KEYS)
  wrappedReply, hasHeartbeat = nil, false
  -- One command's failure must not fail the rest: a full Redis refuses acquires, and still renews and releases.
  local ok, reply = pcall(run, ARGV[argumentAt + 1], text, keyAt, argumentAt)
  if not ok then
    reply = type(reply) == 'table' and reply.err or tostring(reply)
  elseif wrappedReply then
    wrappedReply[2] = reply
    reply = wrappedReply
  end
  replies[#replies + 1] = reply
  keyAt, argumentAt = keyAt + keyCount, argumentAt + argumentCount
end
return #replies > 1 and replies or replies[1]
