-- The time in ms and what is known of the sender, which every command needs that gets past fast-free.lua.

if not micros then micros, microsText = readClock() end
local now = math.floor(micros / 1000)
local ownStamp, channelPrefix = string.match(ARGV[1], '^(%S+) (.*)')
-- All the ids of a batch start with the sender's process and a "#".
local ownProcess = string.match(ARGV[2], '^(.*)#')
