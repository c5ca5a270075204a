#!lua flags=allow-oom
-- Deletes an agent, unless it has been replaced. Redis frees the memory in the background.
-- KEYS: the agent's own key, then the rest of its keys
-- ARGV: the incarnation
-- Returns the number of keys deleted.
if redis.call('HGET', KEYS[1], 'incarnation') ~= ARGV[1] then return 0 end
return redis.call('UNLINK', unpack(KEYS))
