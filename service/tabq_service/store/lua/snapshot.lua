#!lua flags=allow-oom
-- Opens, renews or closes a snapshot. While one is open, commits keep what they overwrite in the undo hash.
-- KEYS: agent, receipts (even periods), receipts (odd periods), curve, newer notes, older notes, undo, every section
-- ARGV: the snapshot's id; 'open', 'renew' or 'close'
-- Returns nil if the agent or the snapshot is gone; on opening,
--   {format, incarnation, lineage, version, settings, counters, states, curve, {notes}, {notes}, each section's size};
--   otherwise 3 if a field has been deleted under a snapshot, 2 if one has been written, else 1.
local LEASE_SECONDS, UNDO_SECONDS = 90, 120
local agent = redis.call('HMGET', KEYS[1], 'format', 'incarnation', 'lineage', 'version', 'settings', 'counters', 'snapshots')
if not agent[1] then return false end
local now = tonumber(redis.call('TIME')[1])
local open = {}
for snapshot, expires in pairs(cjson.decode(agent[7] or '{}')) do
  if expires > now then open[snapshot] = expires end
end
-- Opening twice would pair later metadata with the earlier rows, so that is refused too.
if (ARGV[2] == 'open') == (open[ARGV[1]] ~= nil) then return false end

open[ARGV[1]] = ARGV[2] ~= 'close' and now + LEASE_SECONDS or nil
if next(open) then
  -- A write waits for the disk, so a renewal in the same second is skipped.
  if cjson.encode(open) ~= agent[7] then redis.call('HSET', KEYS[1], 'snapshots', cjson.encode(open)) end
  redis.call('EXPIRE', KEYS[7], UNDO_SECONDS)
else
  redis.call('HDEL', KEYS[1], 'snapshots')
  redis.call('UNLINK', KEYS[7])
end
if ARGV[2] ~= 'open' then return 1 + redis.call('EXISTS', KEYS[7]) + redis.call('HEXISTS', KEYS[7], 'has_deletions') end
local reply = {agent[1], agent[2], agent[3], agent[4], agent[5], agent[6], redis.call('HLEN', KEYS[8]),
  redis.call('GET', KEYS[4]), redis.call('HGETALL', KEYS[5]), redis.call('HGETALL', KEYS[6])}
for section = 8, #KEYS do reply[section + 3] = redis.call('HLEN', KEYS[section]) end
return reply
