#!lua flags=allow-oom
-- Leases the lowest free index for a seed, so that actors in different processes draw differently; or releases it.
-- KEYS: seeds
-- ARGV: the seed's digest; the holder; 'lease' or 'release'
-- Returns the holder's index, which a retry gets again.
local LEASE_SECONDS = 86400
local leased = redis.call('HGET', KEYS[1], ARGV[2] .. ' holds ' .. ARGV[1])
if ARGV[3] == 'release' then
  if leased then redis.call('HDEL', KEYS[1], ARGV[1] .. ' ' .. leased, ARGV[2] .. ' holds ' .. ARGV[1]) end
  return tonumber(leased) or 0
end
if leased then return tonumber(leased) end
local index = 0
while redis.call('HSETNX', KEYS[1], ARGV[1] .. ' ' .. index, '') == 0 do index = index + 1 end
redis.call('HSET', KEYS[1], ARGV[2] .. ' holds ' .. ARGV[1], index)
redis.call('EXPIRE', KEYS[1], LEASE_SECONDS, 'NX')
return index
