#!lua
-- Stores a group of writes if the agent still has the version that the writer read. Lua has no rollback, so every
-- check precedes the first write.
-- KEYS: agent, receipts (even periods), receipts (odd periods), curve, newer notes, older notes, undo, some sections
-- ARGV: the version read; the new version; the writer's ticket, or ''; format; counters; settings, or '';
--       an offset into the curve, and its bytes from there on; the number of receipts, and their fields and values;
--       for each section its name, 1 to clear it first or else 0, the number of fields, and the fields and values;
--       then the notes' fields and values. An empty value deletes its field.
-- Returns 1 if stored, or 0 if other writers are queued, the version changed, or a key already has a receipt.
local RECEIPT_SECONDS, UNDO_SECONDS = 300, 120
local NOTE_SECONDS, MAX_NOTES = 7 * 86400, 4096 -- as in create.lua, and as limits.OPEN_STREAMS
local receipts_start, receipts_end = 10, 9 + 2 * ARGV[9]

local version, queue, snapshots = unpack(redis.call('HMGET', KEYS[1], 'version', 'line', 'snapshots'))
-- A writer whose turn timed out may still commit: the version alone makes that safe, and a slow group is not starved.
if version ~= ARGV[1] or (queue and ARGV[3] == '') then return 0 end
for index = receipts_start, receipts_end, 2 do
  if redis.call('HEXISTS', KEYS[2], ARGV[index]) + redis.call('HEXISTS', KEYS[3], ARGV[index]) > 0 then return 0 end
end

local time = redis.call('TIME')
local now = tonumber(time[1])

local open_snapshots = {}
if snapshots then
  for snapshot, expires in pairs(cjson.decode(snapshots)) do
    if expires > now then open_snapshots[#open_snapshots + 1] = snapshot end
  end
end

local function set_fields(key, first, last)
  for from = first, last, 2000 do -- unpack fails near 8,000 values
    redis.call('HSET', key, unpack(ARGV, from, math.min(from + 1999, last)))
  end
end
if receipts_end > receipts_start then
  -- Two hashes alternate, and each expires as its next period begins: a receipt lives for one to two periods.
  local period = math.floor(now / RECEIPT_SECONDS)
  set_fields(KEYS[2 + period % 2], receipts_start, receipts_end)
  redis.call('PEXPIREAT', KEYS[2 + period % 2], (period + 2) * RECEIPT_SECONDS * 1000 - 1, 'NX')
end

local offset = receipts_end + 1
for section = 8, #KEYS do
  local key, name, first, last = KEYS[section], ARGV[offset], offset + 3, offset + 2 + 2 * ARGV[offset + 2]
  if ARGV[offset + 1] == '1' then
    redis.call('UNLINK', key, KEYS[7])
    open_snapshots = {}
    for notes = 5, name == 'rows' and 6 or 0 do -- traces refer to rows
      for _, field in ipairs(redis.call('HKEYS', KEYS[notes])) do
        if field:sub(1, 6) == 'trace ' then redis.call('HDEL', KEYS[notes], field) end
      end
    end
  end
  -- For each open snapshot, the undo hash keeps a field's first overwritten value, or '' for a new field.
  for _, snapshot in ipairs(open_snapshots) do
    for index = first, last, 2 do
      redis.call('HSETNX', KEYS[7], snapshot .. name .. ARGV[index], redis.call('HGET', key, ARGV[index]) or '')
    end
  end
  set_fields(key, first, last)
  for index = first, last, 2 do
    if ARGV[index + 1] == '' then
      redis.call('HDEL', key, ARGV[index])
      if open_snapshots[1] then redis.call('HSET', KEYS[7], 'has_deletions', 1) end
    end
  end
  offset = last + 1
end
if open_snapshots[1] then
  redis.call('EXPIRE', KEYS[7], UNDO_SECONDS)
elseif snapshots then
  redis.call('HDEL', KEYS[1], 'snapshots')
end

if ARGV[7] == '0' then redis.call('SET', KEYS[4], ARGV[8]) else redis.call('SETRANGE', KEYS[4], ARGV[7], ARGV[8]) end
redis.call('HSET', KEYS[1], 'format', ARGV[4], 'version', ARGV[2], 'counters', ARGV[5])
if ARGV[6] ~= '' then
  redis.call('HSETNX', KEYS[1], 'first_settings', redis.call('HGET', KEYS[1], 'settings'))
  redis.call('HSET', KEYS[1], 'settings', ARGV[6])
end

if offset <= #ARGV then
  -- When the newer hash is full it becomes the older one, so a note outlives at least MAX_NOTES others.
  if redis.call('HLEN', KEYS[5]) > MAX_NOTES then redis.call('RENAME', KEYS[5], KEYS[6]) end
  for index = offset, #ARGV, 2 do
    redis.call('HDEL', KEYS[6], ARGV[index])
    if ARGV[index + 1] == '' then redis.call('HDEL', KEYS[5], ARGV[index]) else set_fields(KEYS[5], index, index + 1) end
  end
  redis.call('EXPIRE', KEYS[5], NOTE_SECONDS)
end

if queue and queue:sub(1, #ARGV[3]) == ARGV[3] then
  if queue == ARGV[3] then
    redis.call('HDEL', KEYS[1], 'line', 'turn_began')
  else
    redis.call('HSET', KEYS[1], 'line', queue:sub(#ARGV[3] + 2), 'turn_began', now * 1000 + math.floor(time[2] / 1000))
  end
end
return 1
