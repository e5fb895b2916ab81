-- Refuses a try on a lock that has a lone exclusive holder, and adds a new waiter to a queue in
-- which its session was seen a moment ago. That queue has waiters, so the newcomer cannot hold.
local outcomes, complete = ..., true
local call, format, match, KEYS, ARGV = redis.call, string.format, string.match, KEYS, ARGV
local WAITER_LIFE = require('times')
local MOMENT = 100 -- for so many ms, a holder that has lapsed may go unnoticed
local count, clock = #ARGV - 2, call('TIME')
local now, floor = clock[1] * 1000 + math.floor(clock[2] / 1000), clock[1] * 1000000 + clock[2]
local queueing, session = match(ARGV[1], '^acquire ,(queue)%S* %d+ (%w+)')

-- Returns what a refusal says of a lock: its value, its first holder's line, and when to ask again.
local function describe(key)
  local value = redis.pcall('GET', key)
  local tab = type(value) == 'string' and string.find(value, '^baton1 ') and string.find(value, '\t', 1, true)
  if tab and match(value, '^\t%d+$', tab) then
    local left = call('PTTL', key) + 1
    return left > 0 and {value = value, line = format('%s\t%d\t0\t0', value, now + left), left = left}
  end
  local deadline, after = match(tab and queueing and value or '', '^\t%d+\t(%d+)\t%d+\t[01]()', tab or 1)
  return deadline and deadline - now > MOMENT and {value = value, line = string.sub(value, 1, after - 1), left = MOMENT}
end

local locks = {}
local function refuse(key, queue, record)
  if queueing and -(call('ZSCORE', queue, session) or 0) < now + WAITER_LIFE - MOMENT then
    return nil
  end
  locks[key] = locks[key] or describe(key)
  local lock, id = locks[key], match(record, '^%S+ (%S+)')
  if not lock or string.find(lock.value, id, 1, true) or queueing and call('ZSCORE', queue, id) then
    return nil -- it may hold already, or have a tombstone
  end
  local ticket = not queueing and 0 or require('fence')(KEYS[1], floor)
  if not ticket or queueing and call('ZADD', queue, 'NX', format('%d', ticket), record) == 0 then
    return nil
  end
  floor = math.max(floor, ticket + 1)
  return {'busy', ticket, lock.left, now, lock.line}
end

for i = 1, count do
  outcomes[i] = outcomes[i] or refuse(KEYS[1 + i], KEYS[count + 1 + i], ARGV[2 + i]) or false
  complete = complete and outcomes[i]
end
return outcomes, complete
