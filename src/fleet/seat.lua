-- One node at a time holds a seat, and only it may write the seat's note.
-- KEYS: the seat. ARGV[1]: what to do. ARGV[2]: the caller. ARGV[3]: the lease, or the note.

local IDLE_LIFE = 30 * 24 * 60 * 60 * 1000
local seat, verb, caller = read(KEYS[1]), ARGV[1], ARGV[2]
local is_taken = (tonumber(seat.ends) or 0) > now
local is_mine = is_taken and seat.holder == caller

if verb == 'load' then
  return seat.note or false
elseif verb == 'hold' and (is_mine or not is_taken) then
  redis.call('HSET', KEYS[1], 'holder', caller, 'ends', whole(now + ARGV[3]))
elseif verb == 'save' and is_mine then
  redis.call('HSET', KEYS[1], 'note', ARGV[3])
elseif verb == 'release' and is_mine then
  redis.call('HDEL', KEYS[1], 'holder', 'ends')
else
  return 0
end
redis.call('PEXPIRE', KEYS[1], IDLE_LIFE)
return 1
