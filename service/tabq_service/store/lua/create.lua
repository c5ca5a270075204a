#!lua
-- Atomically creates or replaces an agent, empty or from staged sections.
-- KEYS: agent, receipts (even periods), receipts (odd periods), curve, newer notes, older notes, undo, stage,
--       every section, every staged section
-- ARGV: format; incarnation; lineage; settings; counters; curve; origin, which a retry of the request repeats;
--       the incarnation that it replaces, or ''; the stage's owner, or ''; each staged section's expected size;
--       then the notes' fields and values
-- Returns 'created', 'repeated' (by an earlier attempt), 'exists', 'superseded' or 'miscounted'.
local section_count = (#KEYS - 8) / 2
local incarnation, origin = unpack(redis.call('HMGET', KEYS[1], 'incarnation', 'origin'))
if origin == ARGV[7] then
  redis.call('HSET', KEYS[1], 'origin', origin) -- a write, so that WAIT covers the earlier attempt
  return incarnation == ARGV[2] and 'created' or 'repeated'
end
if incarnation and incarnation ~= ARGV[8] then return 'exists' end
if ARGV[9] ~= '' then
  if redis.call('GET', KEYS[8]) ~= ARGV[9] then return 'superseded' end
  for section = 1, section_count do
    if redis.call('HLEN', KEYS[8 + section_count + section]) ~= tonumber(ARGV[9 + section]) then return 'miscounted' end
  end
end

if incarnation then
  local first_settings = redis.call('HGET', KEYS[1], 'first_settings') or redis.call('HGET', KEYS[1], 'settings')
  redis.call('UNLINK', KEYS[1], KEYS[7], unpack(KEYS, 9, 8 + section_count))
  if ARGV[3] ~= ARGV[2] then redis.call('HSET', KEYS[1], 'first_settings', first_settings) end
  -- Within one lineage callers continue, so the receipts and sender notes that make retries idempotent are kept.
  if ARGV[3] == ARGV[2] then redis.call('UNLINK', KEYS[2], KEYS[3], KEYS[5], KEYS[6]) end
  for notes = 5, 6 do
    for _, field in ipairs(redis.call('HKEYS', KEYS[notes])) do
      if field:sub(1, 6) == 'trace ' then redis.call('HDEL', KEYS[notes], field) end
    end
  end
end
if ARGV[9] ~= '' then
  for section = 9, 8 + section_count do
    local staged_key = KEYS[section + section_count]
    if redis.call('PERSIST', staged_key) == 1 then redis.call('RENAME', staged_key, KEYS[section]) end
  end
  redis.call('DEL', KEYS[8])
end
for index = 10 + section_count, #ARGV, 2 do redis.call('HSET', KEYS[5], ARGV[index], ARGV[index + 1]) end
redis.call('EXPIRE', KEYS[5], 7 * 86400) -- commit.lua's NOTE_SECONDS
redis.call('SET', KEYS[4], ARGV[6])
redis.call('HSET', KEYS[1], 'format', ARGV[1], 'incarnation', ARGV[2], 'lineage', ARGV[3], 'version', ARGV[2],
  'settings', ARGV[4], 'counters', ARGV[5], 'origin', ARGV[7])
return 'created'
