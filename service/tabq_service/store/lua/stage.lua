#!lua flags=allow-oom
-- Opens, renews or closes a stage: the sections of an agent that does not exist yet, in keys that expire when idle.
-- KEYS: stage, every section that this owner stages
-- ARGV: the owner; 'open', 'renew' or 'close'; then optionally one of those keys, and fields and values to add to it
-- Returns 1, or 0 if the stage is closed, has expired or was taken by a later import.
local STAGE_SECONDS = 120
if ARGV[2] == 'open' then redis.call('SET', KEYS[1], ARGV[1]) end
local is_owner = redis.call('GET', KEYS[1]) == ARGV[1]
if ARGV[2] == 'close' or not is_owner then
  redis.call('UNLINK', unpack(KEYS, is_owner and 1 or 2))
  return 0
end
for from = 4, #ARGV, 2000 do -- unpack fails near 8,000 values
  redis.call('HSET', ARGV[3], unpack(ARGV, from, math.min(from + 1999, #ARGV)))
end
for _, key in ipairs(KEYS) do redis.call('EXPIRE', key, STAGE_SECONDS) end
return 1
