-- The fleet's pauses: a hash from loop name to 1 (paused) or 0 (resumed).
-- ARGV: a new state, how many loops are to have it, those loops, and then the loops that the caller knows to be paused.
local key, state, last_changed = KEYS[1], ARGV[1], 2 + ARGV[2]
local THIRTY_DAYS = 30 * 24 * 3600

-- A pause that Redis has forgotten comes back from the hosts; one that was ended does not.
for index = 3, #ARGV do
  if index <= last_changed then
    redis.call('HSET', key, ARGV[index], state)
  else
    redis.call('HSETNX', key, ARGV[index], 1)
  end
end
if last_changed > 2 then redis.call('PUBLISH', key, '') end
redis.call('EXPIRE', key, THIRTY_DAYS)
return redis.call('HGETALL', key)
