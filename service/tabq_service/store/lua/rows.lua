#!lua flags=no-writes
-- Reads more rows for a writer that has the rest of an agent.
-- KEYS: agent, rows
-- ARGV: the version that the writer has, and then up to 1,000 state keys
-- Returns the rows, or nil if other writers are queued or the version changed.
local version, queue = unpack(redis.call('HMGET', KEYS[1], 'version', 'line'))
if version ~= ARGV[1] or queue then return false end
return redis.call('HMGET', KEYS[2], unpack(ARGV, 2))
