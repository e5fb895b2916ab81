-- The queue rule of package driver/queue, on baton's own layout. Each verb takes the batch,
-- the lock's holders and waiters, and the request, and returns the outcome.
local Claim = require('claim')
local Holders = require('holders', Claim)
local Waiters = require('waiters', Claim)
local _, HEARTBEAT = require('times')
local verbs = {}

local function draw(batch)
  batch.nextFence = batch.nextFence + 1
  return batch.nextFence - 1
end

-- Returns the permits and the limit of a mode such as p2/3.
local function permits(mode)
  local count, limit = string.match(mode, '^p(%d+)/(%d+)$')
  return tonumber(count), tonumber(limit)
end

local function conflict(a, b)
  return a.mode == 'x' or string.byte(a.mode) ~= string.byte(b.mode)
end

local function fits(holders, claim)
  if holders.foreign or holders[1] and conflict(claim, holders[1]) then
    return false
  end
  local asked, limit = permits(claim.mode)
  local used = asked
  for i = 1, asked and #holders or 0 do
    local count, theirs = asked, limit
    if holders[i].mode ~= claim.mode then
      count, theirs = permits(holders[i].mode)
    end
    used, limit = used + count, math.min(limit, theirs)
  end
  return not asked or used <= limit
end

local function hold(holders, claim, fence, deadline)
  claim.fence, claim.deadline = string.format('%d', fence), deadline
  holders[#holders + 1], holders.changed = claim, true
end

-- handOver grants the waiters that fit. Each keeps its deadline as a waiter, so that any
-- number of dead ones cost one such deadline together. A waiter may rely on the notification
-- alone only if certain is set: a holder has just let go, so the key was not lost before.
local function handOver(batch, holders, waiters, certain)
  while not (holders[1] and holders[1].mode == 'x') do
    local waiter = Waiters.first(waiters)
    if not (waiter and Claim.mayBeGranted(waiter, batch) and fits(holders, waiter)) then
      return
    end
    Waiters.remove(waiters, waiter.record)
    hold(holders, waiter, draw(batch), math.min(Waiters.deadline(waiters, waiter.session), batch.now + waiter.life))
    -- span is the ms from joining the queue to the deadline. A ticket is at least the time of
    -- joining in microseconds, so span errs on the short side.
    local span = waiter.deadline - waiter.ticket / 1000
    Claim.notify(waiter, batch, certain and batch.unreplicated and string.format('%s %s %d 0', waiter.id, waiter.fence, span))
  end
end

-- letGo ends a hold, but for its minimum.
local function letGo(batch, holders, index)
  holders[index].deadline, holders.shortened = 0, true
  if holders[index].notBefore <= batch.now then
    table.remove(holders, index)
  end
end

local function refuse(batch, holders, waiters, claim, withdrawn)
  local ticket, first = batch.queue and Waiters.ticket(waiters, claim), nil
  if batch.queue then
    first = withdrawn and Waiters.first(waiters)
    local drawn = not ticket and (first and first.ticket - 1 or draw(batch))
    Waiters.join(waiters, claim, drawn)
    ticket = ticket or drawn
  end
  if holders.foreign then
    return 'foreign', ticket or 0, redis.call('PTTL', holders.key)
  end
  local soonest = holders[1] and math.huge or batch.now - 1
  for i = 1, #holders do
    soonest = math.min(soonest, Claim.ending(holders[i]))
  end
  return 'busy', ticket or 0, soonest - batch.now, batch.now, Holders.text(holders, 3)
end

function verbs.acquire(batch, holders, waiters, claim)
  if Waiters.hasTombstone(waiters, claim.id) then
    return 'lost'
  end
  handOver(batch, holders, waiters)
  local holder, index = Holders.find(holders, claim.id)
  if holder and Claim.trouble(holder, batch.now) then
    return 'lost'
  elseif not Claim.mayBeGranted(claim, batch) then
    -- A grant that was made just before the pause does not count. It must not keep the
    -- real holder from restoring its claim, so it goes back to the head of the queue.
    return refuse(batch, holders, waiters, claim, holder and table.remove(holders, index))
  elseif not holder and (not fits(holders, claim) or Waiters.first(waiters)) then
    return refuse(batch, holders, waiters, claim)
  elseif not holder then
    holder = claim
    hold(holders, holder, draw(batch), batch.now)
  end
  Claim.confirm(holder, batch.now)
  return 'granted', holder.fence + 0
end

function verbs.release(batch, holders, waiters, claim)
  local holder, index = Holders.find(holders, claim.id)
  local outcome = 'absent'
  if holder then
    outcome = holder.deadline <= batch.now and 'absent' or holder.revoked and 'revoked' or 'ok'
    holder.notBefore = batch.unused and 0 or holder.notBefore
    letGo(batch, holders, index)
    if holder.session ~= batch.session then
      Claim.notify(holder, batch)
    end
  else
    Waiters.remove(waiters, claim.record)
    if batch.restore and claim.fence ~= '0' and not holders.foreign and not Waiters.hasTombstone(waiters, claim.id) then
      outcome = 'ok' -- the server has forgotten it, and nobody else has had the lock
    end
  end
  -- A late acquire, or a renewal that restores, must not bring the claim back.
  if batch.unsure or batch.restore and not batch.unused then
    Waiters.addTombstone(waiters, claim.id)
  end
  handOver(batch, holders, waiters, holder and not batch.unused)
  return outcome
end

-- restore puts back a claim that the server has forgotten. Of two claims that conflict, the
-- one with the lower fence is the stale one.
local function restore(batch, holders, waiters, claim, left)
  if not batch.restore or holders.foreign or left <= 0 or Waiters.hasTombstone(waiters, claim.id) then
    return nil
  end
  for i = #holders, 1, -1 do
    if conflict(claim, holders[i]) then
      if Holders.find(holders, holders[i].id).fence + 0 > claim.fence + 0 then
        return nil
      end
      table.remove(holders, i)
    end
  end
  hold(holders, claim, claim.fence + 0, batch.now + left)
  claim.notBefore = claim.minHold > 0 and batch.now + claim.minHold or 0
  batch.nextFence = math.max(batch.nextFence, claim.fence + 1)
  return claim
end

function verbs.renew(batch, holders, waiters, claim, life, left)
  local holder = Holders.find(holders, claim.id) or restore(batch, holders, waiters, claim, left)
  if Claim.trouble(holder, batch.now) then
    return Claim.trouble(holder, batch.now)
  elseif holder.session ~= batch.session then -- notifications go to whoever renews it
    Claim.change(holder, batch.session, holder.mode)
  end
  holder.deadline = math.max(holder.deadline, batch.now + life)
  return 'ok', holder.deadline - batch.now
end

function verbs.downgrade(batch, holders, waiters, claim)
  local holder = Holders.find(holders, claim.id)
  local trouble = Claim.trouble(holder, batch.now)
  if not trouble and holder.mode == 'x' then
    Claim.change(holder, holder.session, 's')
    handOver(batch, holders, waiters, true)
  end
  return trouble or 'ok'
end

function verbs.revoke(batch, holders, waiters, claim)
  local holder, index = Holders.find(holders, claim.id)
  if holder then
    holder.revoked, holder.notBefore, holders.shortened = true, 0, true
    Claim.notify(holder, batch)
    if batch.immediately or holder.fixed or holder.deadline <= batch.now then
      letGo(batch, holders, index)
      if batch.restore then
        Waiters.addTombstone(waiters, claim.id)
      end
      handOver(batch, holders, waiters)
    end
  end
  return 'ok'
end

-- setFence is for a quorum, whose servers each draw a fence and then take the highest.
function verbs.setFence(batch, holders, _, claim)
  local holder = Holders.find(holders, claim.id)
  if Claim.trouble(holder, batch.now) == 'lost' then
    return 'lost'
  end
  holder.fence, batch.nextFence = claim.fence, math.max(batch.nextFence, claim.fence + 1)
  return 'ok'
end

-- owns precedes the writing of a value.
function verbs.owns(batch, holders, _, claim)
  local holder = Holders.find(holders, claim.id)
  return Claim.trouble(holder, batch.now) or holder.mode == 'x' and 'ok' or 'lost'
end

function verbs.watch(_, _, waiters)
  Waiters.watch(waiters)
  return 'ok'
end

function verbs.inspect(batch, holders, waiters)
  holders.changed = false
  return 'seen', batch.now, holders.foreign and redis.call('PTTL', holders.key) or -2, Holders.text(holders, #holders),
    waiters.exists and redis.call('ZRANGEBYSCORE', waiters.key, '-inf', '+inf', 'WITHSCORES') or {}
end

-- warnFirst has the first waiter ask again, if a holder ends before its next heartbeat.
local function warnFirst(batch, holders, waiters)
  for i = 1, #holders do
    if Claim.ending(holders[i]) - batch.now < HEARTBEAT then
      return Waiters.first(waiters) and Claim.notify(waiters.first, batch)
    end
  end
end

local locks = {} -- by key: each is read once in a batch, and written once
return {
  drawFence = require('fence'),
  apply = function(batch, i, request)
    local key = KEYS[1 + i]
    locks[key] = locks[key] or {Holders.load(key, batch.now), Waiters.load(KEYS[batch.size + 1 + i], batch.now)}
    local holders, waiters = unpack(locks[key])
    if batch.verb == 'pass' then
      return require('pass', Claim, Holders, Waiters, draw, handOver)(batch, holders, waiters, request)
    end
    return verbs[batch.verb](batch, holders, waiters, Claim.parse(request))
  end,
  finish = function(batch)
    for _, lock in pairs(locks) do
      local holders, waiters = unpack(lock)
      if holders.shortened or waiters.shrunk then
        warnFirst(batch, holders, waiters)
      end
      Waiters.tidy(waiters)
      if holders.changed and batch.verb ~= 'renew' and Waiters.isWatched(waiters) then
        redis.pcall('PUBLISH', waiters.key, '.')
      end
      Holders.save(holders, batch.now)
    end
  end,
}
