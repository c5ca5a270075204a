#!lua flags=no-writes
-- Reads an agent's metadata and some of its fields, all at one version.
-- KEYS: agent, receipts (even periods), receipts (odd periods), curve, newer notes, older notes, rows, other sections
-- ARGV: 1 to defer to queued writers, else 0; the offset to read the curve from, or '';
--       the numbers of receipts, of notes and of each section's fields; then all those fields
-- Returns nil if there is no such agent, 0 if it deferred, or {format, incarnation, lineage, version, settings,
--   counters, states, curve, {receipts}, {notes}, {rows}, and for each other section {values, then its size}}.
local reply = redis.call('HMGET', KEYS[1], 'format', 'incarnation', 'lineage', 'version', 'settings', 'counters', 'line')
if not reply[1] then return false end
if reply[7] and ARGV[1] == '1' then return 0 end
reply[7] = redis.call('HLEN', KEYS[7])
reply[8] = ARGV[2] ~= '' and redis.call('GETRANGE', KEYS[4], ARGV[2], -1)

local offset = #KEYS - 1
local function read_fields(count, key, fallback_key)
  local first, last, values = offset, offset + count - 1, {}
  for _, source in ipairs({key, fallback_key}) do
    for from = first, last, 1000 do -- unpack fails near 8,000 values
      for index, value in ipairs(redis.call('HMGET', source, unpack(ARGV, from, math.min(from + 999, last)))) do
        values[from - first + index] = values[from - first + index] or value
      end
    end
  end
  offset = last + 1
  reply[#reply + 1] = values
  return values
end

read_fields(ARGV[3], KEYS[2], KEYS[3])
read_fields(ARGV[4], KEYS[5], KEYS[6])
read_fields(ARGV[5], KEYS[7])
for section = 8, #KEYS do
  table.insert(read_fields(ARGV[section - 2], KEYS[section]), redis.call('HLEN', KEYS[section]))
end
return reply
