-- Appends an entry. Returns the age of the epoch, and the members with what is left of their leases.
-- ARGV[2]: the entry's body. ARGV[3]: 1 if it clears everything.

append(head.last + 1, ARGV[2])
if ARGV[3] == '1' then
  redis.call('HSET', head_key, 'cleared', head.last)
end

local members = {}
for field, lease_end in pairs(head) do
  local member = string.match(field, '^member:(%x+)$')
  if member and tonumber(lease_end) > now then
    table.insert(members, { member, lease_end - now })
  elseif member then
    redis.call('HDEL', head_key, field)
  end
end
return { math.max(now - head.since, 0), members }
