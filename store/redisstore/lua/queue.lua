-- The general case, for the operations that are still open.
local BARRED_LIFE = 15000
local words = {}

local function nextFence()
  drawn = drawn + 1
  return fence + drawn - 1
end

local function tell(claim, word)
  local list = words[claim.session] or {}
  list[#list + 1] = word or claim.id
  words[claim.session] = list
end

local function conflict(a, b)
  return a.mode == 'x' or a.mode ~= b.mode or a.limit ~= b.limit
end

local function fits(lock, claim)
  local first = lock.holders[1]
  if lock.foreign or first and conflict(claim, first) then
    return false
  end
  local used = claim.permits
  if used > 0 then
    for _, holder in ipairs(lock.holders) do
      used = used + holder.permits
    end
  end
  return used <= claim.limit
end

local function hold(lock, claim, granted, deadline)
  claim.fence, claim.deadline = granted or format('%d', nextFence()), deadline
  lock.holders[#lock.holders + 1], lock.dirty = claim, true
end

local function dequeue(lock, record)
  lock.first = nil
  lock.left = call('ZREM', lock.queue, record) == 1 or lock.left
end

-- first returns the first live waiter, or false, and drops the dead before it.
local function first(lock)
  while lock.first == nil do
    local head = call('ZRANGEBYSCORE', lock.queue, '(0', '+inf', 'WITHSCORES', 'LIMIT', '0', '1')
    local waiter = head[1] and parse(head[1])
    if waiter and not lock.alive[waiter.session] then
      lock.alive[waiter.session] = -(call('ZSCORE', lock.queue, waiter.session) or 0)
    end
    if not head[1] then
      lock.first = false
    elseif waiter and lock.alive[waiter.session] > now then
      waiter.ticket, lock.first = head[2] + 0, waiter
    else
      dequeue(lock, head[1])
    end
  end
  return lock.first
end

-- handOver grants the waiters that fit. Each keeps its deadline as a waiter, so
-- that any number of dead ones cost one such deadline together.
local function handOver(lock)
  while not (gate or lock.foreign or lock.holders[1] and lock.holders[1].mode == 'x') do
    local waiter = first(lock)
    if not (waiter and fits(lock, waiter)) then
      return
    end
    dequeue(lock, waiter.record)
    hold(lock, waiter, nil, math.min(lock.alive[waiter.session], now + waiter.life))
    -- A ticket is never behind the clock at which it was drawn.
    tell(waiter, format('%s %s %d %d', waiter.id, waiter.fence, waiter.deadline - waiter.ticket / 1000, replicas))
  end
end

local function keepQueue(lock, member, ms)
  if call('ZADD', lock.queue, format('%d', -(now + ms)), member) == 1 then
    call('ZREMRANGEBYSCORE', lock.queue, format('%d', -now), '0')
  end
  if call('PTTL', lock.queue) < ms then
    call('PEXPIRE', lock.queue, format('%d', ms))
  end
end

local function barred(lock, id)
  return -(call('ZSCORE', lock.queue, id) or 0) > now
end

-- refusal says who is in the way, and for how long at most.
local function refusal(lock, ticket)
  if lock.foreign then
    return 'foreign', ticket, call('PTTL', lock.key)
  end
  local soonest, shown = -1, {}
  for j, holder in ipairs(lock.holders) do
    local left = ending(holder) - now
    soonest = (j == 1 or left < soonest) and left or soonest
    if j <= 3 then
      shown[j] = line(holder)
    end
  end
  return 'busy', ticket, soonest, now, table.concat(shown, '\n')
end

local function acquire(lock, claim, queue)
  if barred(lock, claim.id) then
    return 'lost'
  end
  handOver(lock)
  local holder = holderOf(lock, claim.id)
  if holder and (holder.revoked or holder.deadline <= now) then
    return 'lost'
  elseif not holder and not gate and fits(lock, claim) and not first(lock) then
    hold(lock, claim, nil, now)
    holder = claim
  end
  if holder and gate then
    return 'busy', 0, -1, now, '' -- its grant may never have reached a replica
  elseif holder then
    holder.deadline, lock.dirty = math.max(holder.deadline, now + claim.life), true
    if holder.notBefore == 0 and claim.minHold > 0 then
      holder.notBefore = now + claim.minHold
    end
    return 'held', holder.fence + 0
  end

  local ticket = queue and call('ZSCORE', lock.queue, claim.record)
  if claim.mode == 'p' and not ticket then
    for _, other in ipairs({lock.holders[1] or claim, first(lock) or claim}) do
      if other.mode == 'p' and other.limit ~= claim.limit then
        return 'limit', other.limit
      end
    end
  end
  if queue and (not gate or type(detail) == 'number') then -- a pause ends, a fault may not
    if not ticket then
      ticket = nextFence()
      call('ZADD', lock.queue, format('%d', ticket), claim.record)
      lock.first = lock.first or nil
    end
    if lock.alive[claim.session] ~= now + WAITER_LIFE then
      keepQueue(lock, claim.session, WAITER_LIFE)
      lock.alive[claim.session] = now + WAITER_LIFE
    end
  end
  return refusal(lock, (ticket or 0) + 0)
end

local function drop(lock, holder, j)
  holder.deadline, lock.dirty, lock.shortened = 0, true, true
  if holder.notBefore <= now then
    table.remove(lock.holders, j)
  end
end

local function release(lock, claim, granted, unused, unsure)
  -- While claims can be put back, one that is missing was forgotten, not lost.
  local holder, j = holderOf(lock, claim.id)
  local forgotten = restoring and not holder and granted ~= '0' and not lock.foreign and not barred(lock, claim.id)
  if unsure or restoring and not unused then
    keepQueue(lock, claim.id, BARRED_LIFE)
  end
  local outcome = not forgotten and 'absent' or nil
  if holder then
    outcome = holder.deadline <= now and 'absent' or holder.revoked and 'revoked' or nil
    holder.notBefore = unused and 0 or holder.notBefore
    drop(lock, holder, j)
    if holder.session ~= caller then
      tell(holder)
    end
  else
    dequeue(lock, claim.record)
  end
  handOver(lock)
  return outcome
end

-- restore puts back a claim that this server has forgotten. Of two claims that
-- conflict, the one with the lower fence is the stale one.
local function restore(lock, claim, granted, left)
  if not restoring or lock.foreign or left <= 0 or barred(lock, claim.id) then
    return nil
  end
  local kept = {}
  for _, holder in ipairs(lock.holders) do
    if not conflict(claim, holder) then
      kept[#kept + 1] = holder
    elseif (holder.fence or string.match(holder.line, '\t(%d+)')) + 0 > granted + 0 then
      return nil
    end
  end
  lock.holders = kept
  hold(lock, claim, granted, now + left)
  claim.notBefore = claim.minHold > 0 and now + claim.minHold or 0
  drawn = math.max(drawn, granted - fence + 1)
  return claim
end

local function renew(lock, claim, granted, terms)
  local ms, left = terms:match('^(%d+) (%d+)$')
  local holder = holderOf(lock, claim.id) or restore(lock, claim, granted, left + 0)
  if not holder or holder.deadline <= now then
    return 'lost'
  elseif holder.revoked then
    return 'revoked'
  end
  -- Word of the claim goes to whoever renews it.
  holder.record = holder.record:sub(1, 34) .. caller .. holder.record:sub(45)
  holder.deadline, lock.dirty = math.max(holder.deadline, now + ms), true
  return 'left', holder.deadline - now
end

local function downgrade(lock, claim)
  local holder = holderOf(lock, claim.id)
  if not holder or holder.deadline <= now then
    return 'lost'
  elseif holder.revoked then
    return 'revoked'
  elseif holder.mode == 'x' then
    holder.mode, holder.record, lock.dirty = 's', holder.record:sub(1, 45) .. 's' .. holder.record:sub(47), true
    handOver(lock)
  end
end

-- setFence is for a quorum, whose servers each draw a fence and then take the highest.
local function setFence(lock, claim, granted)
  local holder = holderOf(lock, claim.id)
  if not holder or holder.deadline <= now then
    return 'lost'
  end
  holder.fence, lock.dirty = granted, true
  drawn = math.max(drawn, granted - fence + 1)
end

local function revoke(lock, claim, atOnce)
  local holder, j = holderOf(lock, claim.id)
  if holder then
    holder.revoked, holder.notBefore, lock.dirty, lock.shortened = true, 0, true, true
    tell(holder)
    if atOnce or holder.fixed or holder.deadline <= now then
      drop(lock, holder, j)
      if restoring then
        keepQueue(lock, claim.id, BARRED_LIFE)
      end
      handOver(lock)
    end
  end
end

-- warnFirst has the first waiter ask again, if a holder ends before its next heartbeat.
local function warnFirst(lock)
  for _, holder in ipairs(lock.holders) do
    if ending(holder) - now < HEARTBEAT then
      return first(lock) and tell(lock.first)
    end
  end
end

for i = 1, n do
  if ARGV[i + 3] then
    local kind, lock, given = sub(kinds, i, i), load(i), ARGV[i + 3]
    local tab = find(given, '\t', 1, true) or #given + 1
    local claim, granted, outcome = parse(sub(given, 1, tab - 1)), sub(given, tab + 1), nil
    if kind == 'a' or kind == 'A' or kind == 'w' or kind == 'W' then
      outcome = {i, acquire(lock, claim, kind == 'w' or kind == 'W')}
    elseif kind == 'r' or kind == 'R' or kind == 'u' or kind == 'U' then
      outcome = {i, release(lock, claim, granted, kind == 'u' or kind == 'U', kind == 'R' or kind == 'U')}
    elseif kind == 'n' then
      outcome = {i, renew(lock, claim, granted, ARGV[n + 3 + i])}
    elseif kind == 'f' then
      outcome = {i, setFence(lock, claim, granted)}
    elseif kind == 'd' then
      outcome = {i, downgrade(lock, claim)}
    else
      outcome = {i, revoke(lock, claim, kind == 'V')}
    end
    if outcome[2] then
      reply[#reply + 1] = outcome
    end
  end
end

for _, lock in pairs(locks) do
  if lock.shortened or lock.left then
    warnFirst(lock)
  end
  if lock.left and not first(lock) then
    call('ZREMRANGEBYSCORE', lock.queue, format('%d', -(now + WAITER_LIFE)), '0')
  end
  save(lock)
end
if drawn > n then
  call('SET', KEYS[1], struct.pack('>BI8', 1, fence + drawn - 1) .. facts)
end
for session, list in pairs(words) do
  if session == caller then
    reply[6] = reply[6] .. table.concat(list, '\n')
  else
    -- The caller may have no right to publish. Waiters poll as well.
    redis.pcall('PUBLISH', channel .. session, table.concat(list, '\n'))
  end
end
return reply
