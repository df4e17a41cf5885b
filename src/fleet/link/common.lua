-- What every script starts with. Times are microseconds on the server's clock.

local clock = redis.call('TIME')
local now = clock[1] * 1000000 + clock[2]

-- Lua would print a large number with an exponent.
local function whole(number)
  return string.format('%.0f', number)
end

local function millis(micros)
  return whole(math.ceil(micros / 1000))
end

-- Changes with every restart and failover: whenever writes may have been lost.
local function incarnation()
  return string.match(redis.call('INFO', 'replication'), 'master_replid:(%x+)')
end

-- A hash as a table. A key of any other type is foreign, and makes way.
local function read(key)
  local flat, fields = redis.pcall('HGETALL', key), {}
  if flat.err and not string.find(flat.err, 'WRONGTYPE') then
    error(flat)
  elseif flat.err then
    redis.call('DEL', key)
  end
  for at = 1, #flat, 2 do
    fields[flat[at]] = flat[at + 1]
  end
  return fields
end

local function keep_at_least(key, micros)
  if redis.call('PTTL', key) < micros / 1000 then
    redis.call('PEXPIRE', key, millis(micros))
  end
end

