-- What both scripts on a lease need.
-- KEYS: the resource, the value, the lease, an outcome. ARGV[1]: the prefix of the nodes' channels.
-- ARGV[2]: the caller, as `<node>/<token>`.

local resource_key, value_key, lease_key, outcome_key = KEYS[1], KEYS[2], KEYS[3], KEYS[4]
local caller_node, caller = string.match(ARGV[2], '(%x+)/(%x+)')
local resource = read(resource_key)

-- Ends a lease. Returns whether anyone was waiting for it.
local function wake(lease)
  local woke = false
  for field in pairs(lease) do
    local node, mailbox = string.match(field, '^waiter:(%x+)/(%x+)$')
    if node then
      redis.call('PUBLISH', ARGV[1] .. node, mailbox .. ' ' .. caller_node)
      woke = true
    end
  end
  redis.call('DEL', lease_key)
  return woke
end

