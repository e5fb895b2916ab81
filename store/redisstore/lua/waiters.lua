-- The queue key of a lock: a sorted set. A waiter's record has its ticket as score. Two
-- other kinds of member have a deadline, negated: a session, whose waiters all live until
-- then, and a tombstone, which is the id of a claim that must not come back. The member '~'
-- is like a session, and says to publish changes of the holders on a channel named as this key.
local Claim = ...
local call, format = redis.call, string.format
local TOMBSTONE_LIFE, WATCH_LIFE, WAITER_LIFE = 15000, 15000, require('times')
local Waiters = {}

function Waiters.load(key, now)
  return {key = key, now = now, exists = call('EXISTS', key) == 1, deadlines = {}}
end

-- Returns the deadline of a session or a tombstone, or zero.
function Waiters.deadline(waiters, member)
  waiters.deadlines[member] = waiters.deadlines[member] or waiters.exists and -(call('ZSCORE', waiters.key, member) or 0) or 0
  return waiters.deadlines[member]
end

local function keep(waiters, member, ms)
  local deadline = waiters.now + ms
  if waiters.deadlines[member] == deadline then
    return
  end
  if call('ZADD', waiters.key, format('%d', -deadline), member) == 1 then
    call('ZREMRANGEBYSCORE', waiters.key, format('%d', -waiters.now), '0')
  end
  if call('PTTL', waiters.key) < ms then
    call('PEXPIRE', waiters.key, format('%d', ms))
  end
  waiters.exists, waiters.deadlines[member] = true, deadline
end

function Waiters.addTombstone(waiters, id)
  keep(waiters, id, TOMBSTONE_LIFE)
end

function Waiters.hasTombstone(waiters, id)
  return Waiters.deadline(waiters, id) > waiters.now
end

function Waiters.watch(waiters)
  keep(waiters, '~', WATCH_LIFE)
end

function Waiters.isWatched(waiters)
  return Waiters.deadline(waiters, '~') > waiters.now
end

-- Returns the claim's ticket, if it is queued.
function Waiters.ticket(waiters, claim)
  return waiters.exists and tonumber(call('ZSCORE', waiters.key, claim.record))
end

-- Keeps the waiters of the claim's session alive, and adds the claim if it has a new ticket.
function Waiters.join(waiters, claim, ticket)
  if ticket then
    call('ZADD', waiters.key, format('%d', ticket), claim.record)
    waiters.first = waiters.first and waiters.first.ticket < ticket and waiters.first or nil
  end
  keep(waiters, claim.session, WAITER_LIFE)
end

function Waiters.remove(waiters, ...)
  if ... and waiters.exists and call('ZREM', waiters.key, ...) > 0 then
    waiters.first, waiters.shrunk = nil, true
  end
end

-- Returns the first live waiter, or false, and drops the dead before it.
function Waiters.first(waiters)
  while waiters.first == nil do
    local head = waiters.exists and call('ZRANGEBYSCORE', waiters.key, '(0', '+inf', 'WITHSCORES', 'LIMIT', '0', '1') or {}
    local waiter = head[1] and Claim.parse(head[1])
    if not head[1] then
      waiters.first = false
    elseif waiter and Waiters.deadline(waiters, waiter.session) > waiters.now then
      waiter.ticket, waiters.first = head[2] + 0, waiter
    else
      Waiters.remove(waiters, head[1])
    end
  end
  return waiters.first
end

-- Removes the sessions once the last waiter has gone, and so the key, but for tombstones.
function Waiters.tidy(waiters)
  if waiters.shrunk and not Waiters.first(waiters) then
    call('ZREMRANGEBYSCORE', waiters.key, format('%d', -(waiters.now + WAITER_LIFE)), '0')
  end
end

return Waiters
