-- Renews or ends the caller's lease, if it still has it.
-- ARGV[3]: 'renew' or 'end'. ARGV[4]: the lease's length. ARGV[5]: the record, if there is one.
-- ARGV[6]: how long from the start of the lease it is to be stored, or 0 if it is only for waiters.

local lease, length, record = read(lease_key), tonumber(ARGV[4]), ARGV[5]
if lease.holder ~= caller then
  return
elseif ARGV[3] == 'renew' then
  keep_at_least(lease_key, length)
  keep_at_least(resource_key, length)
  return
end

local function store(key, life)
  redis.call('DEL', key)
  redis.call('HSET', key, 'record', record,
    'holder', caller, 'generation', lease.generation, 'server', lease.server, 'born', lease.born)
  redis.call('PEXPIRE', key, millis(life))
  keep_at_least(resource_key, life)
end

local is_awaited, life = wake(lease), lease.born + ARGV[6] - now
if record ~= '' and lease.generation == resource.generation then
  if is_awaited then
    store(outcome_key, length)
  end
  if life > 0 and ARGV[6] ~= '0' then
    store(value_key, life)
  end
end
