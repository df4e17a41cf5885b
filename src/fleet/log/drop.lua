-- Drops or expires all of a resource's values, and keeps loads in flight from storing theirs.
-- KEYS: the resource. ARGV[1]: 'drop' or 'expire'. ARGV[2]: how long until the origin has settled.

local resource, unsettled = read(KEYS[1]), tonumber(ARGV[2])
if ARGV[1] == 'drop' then
  redis.call('HDEL', KEYS[1], 'generation', 'expired', 'settles')
elseif resource.generation then
  redis.call('HSET', KEYS[1], 'expired', whole(now))
end
if unsettled > 0 then
  redis.call('HSET', KEYS[1], 'settles', whole(now + unsettled))
  keep_at_least(KEYS[1], unsettled)
end
