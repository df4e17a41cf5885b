-- Returns a value, or else the lease to load one, or else word to wait for the lease's holder.
-- KEYS[4] is the outcome that the caller has waited for, if it has.
-- ARGV[3]: the lease's length, or 0 only to look. ARGV[4]: a value that the caller has turned down.

local length, server = tonumber(ARGV[3]), incarnation()

-- Invalidation deletes the generation, and so does eviction: either way, all that had it is void.
local function is_live(item)
  return resource.generation and item.generation == resource.generation and tonumber(item.born)
end

local function offer(kind, item)
  local is_expired = tonumber(item.born) <= (tonumber(resource.expired) or 0)
  local is_whole = item.record and string.match(item.holder or '', '^' .. string.rep('%x', 16) .. '$')
  if not is_whole or item.holder == ARGV[4] or is_expired and kind == 'value' then
    return nil
  end
  local state = item.server ~= server and 'doubtful' or is_expired and 'expired' or 'current'
  return { kind, item.holder, math.max(now - item.born, 0), state, item.record }
end

for _, source in ipairs({ { 'outcome', outcome_key }, { 'value', value_key } }) do
  local item = source[2] and read(source[2]) or {}
  local offered = is_live(item) and offer(source[1], item)
  if offered then
    return offered
  end
end
if length == 0 then
  return { 'nothing', caller, 0, '', '' }
end

local lease, left = read(lease_key), redis.call('PTTL', lease_key)
if is_live(lease) and lease.server == server and lease.holder and left > 0 then
  redis.call('HSET', lease_key, 'waiter:' .. ARGV[2], 1)
  return { 'taken', lease.holder, left * 1000, '', '' }
end

-- This write comes first: a server that is out of memory judges a script by its first.
local generation = resource.generation or caller
redis.call('HSET', resource_key, 'generation', generation)
keep_at_least(resource_key, length)
wake(lease)
redis.call('HSET', lease_key,
  'holder', caller, 'generation', generation, 'server', server, 'born', whole(now))
redis.call('PEXPIRE', lease_key, millis(length))
return { 'granted', caller, math.max((tonumber(resource.settles) or 0) - now, 0), '', '' }
