#!lua
-- Joins the agent's first-in-first-out queue of writers, and returns its position. The turn is only for
-- fairness: a first writer that does not commit in time is dropped. A commit releases the turn.
-- KEYS: agent
-- ARGV: a ticket
-- Returns the number ahead of the ticket; 0 also if there is no such agent.
local TURN_MILLISECONDS = 500
local version, queue, began = unpack(redis.call('HMGET', KEYS[1], 'version', 'line', 'turn_began'))
if not version then return 0 end
local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)

local tickets, ahead = {}, nil
for ticket in (queue or ''):gmatch('%S+') do tickets[#tickets + 1] = ticket end
if not queue or math.abs(now - began) > TURN_MILLISECONDS then
  table.remove(tickets, 1)
  began = now
end
for index, ticket in ipairs(tickets) do
  if ticket == ARGV[1] then ahead = index - 1 end
end
if not ahead then
  ahead = #tickets
  tickets[ahead + 1] = ARGV[1]
end
local joined = table.concat(tickets, ' ')
if joined ~= queue or began == now then redis.call('HSET', KEYS[1], 'line', joined, 'turn_began', began) end
return ahead
