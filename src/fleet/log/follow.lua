-- Returns the head, and a page of the entries that a node lacks. If those are all, renews its lease.
-- ARGV[2]: the node's epoch. ARGV[3]: the node. ARGV[4]: its lease, or 0 to leave.

local PAGE = 256
local from = ARGV[1] + 1
if ARGV[2] ~= head.epoch then
  from = math.min(from, tonumber(head.epoch))
end
local entries = {}
for at, item in ipairs(redis.call('XRANGE', log_key, whole(from), '+', 'COUNT', PAGE)) do
  entries[at] = item[2][2]
end

local member, lease, is_all = 'member:' .. ARGV[3], tonumber(ARGV[4]), #entries < PAGE
if lease == 0 then
  redis.call('HDEL', head_key, member)
elseif is_all then
  redis.call('HSET', head_key, member, whole(now + lease))
  keep_the_log()
end
return { head.epoch, head.last, head.cleared or 0, now, is_all and 1 or 0, entries }
