-- The log's head, as both of its scripts need it.
-- KEYS: the head, the stream. ARGV[1]: the highest number that the caller has seen.

local head_key, log_key = KEYS[1], KEYS[2]
local ENTRIES, IDLE_LIFE = 16384, 24 * 60 * 60 * 1000
local head = read(head_key)

local function keep_the_log()
  redis.call('PEXPIRE', head_key, IDLE_LIFE)
  redis.call('PEXPIRE', log_key, IDLE_LIFE)
end

local function append(number, body)
  head.last = whole(number)
  local entry = table.concat({ head.epoch, head.last, whole(now), body }, ' ')
  redis.call('HSET', head_key, 'last', head.last)
  redis.call('XADD', log_key, 'MAXLEN', '~', ENTRIES, head.last .. '-0', 'entry', entry)
  keep_the_log()
  redis.call('PUBLISH', log_key, entry)
end

-- An epoch is named for its first number, which the clock puts above all that were lost.
local server = incarnation()
if head.server ~= server then
  if not head.last then
    redis.call('DEL', log_key)
  end
  local first = math.max(now, (tonumber(head.last) or 0) + 1, ARGV[1] + 1)
  head.epoch, head.since = whole(first), whole(now)
  redis.call('HSET', head_key, 'server', server, 'epoch', head.epoch, 'since', head.since)
  append(first, '-')
end

