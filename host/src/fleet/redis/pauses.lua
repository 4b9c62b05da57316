-- The fleet's pauses: a hash from loop name to 1 (paused) or 0 (resumed).
-- ARGV: a loop to change or '', its new state, then the loops that the caller knows to be paused.
local key, name, state = KEYS[1], ARGV[1], ARGV[2]
local THIRTY_DAYS = 30 * 24 * 3600

-- A pause that Redis has forgotten comes back from the hosts; one that was ended does not.
for index = 3, #ARGV do
  redis.call('HSETNX', key, ARGV[index], 1)
end
if name ~= '' then
  redis.call('HSET', key, name, state)
  redis.call('PUBLISH', key, name)
end
redis.call('EXPIRE', key, THIRTY_DAYS)
return redis.call('HGETALL', key)
