-- The verbs on Redisson's layout. After the lock keys, KEYS has for each claim a side key
-- with its details, and then the counter of its name's fences.
--
-- Every hold is written as one of RReadWriteLock's. That family looks at the field "mode",
-- and RLock at whether the key exists, so both wait for it.
local Claim, Hash = require('claim'), require('redisson_hash')
local call, format = redis.call, string.format
local TOMBSTONE, TOMBSTONE_LIFE = 'barred', '15000' -- in a side key: the claim must not come back
local verbs = {}

-- Java listens on sharded channels in a Cluster, unless told not to. The caller may have no
-- right to publish; its own waiters poll as well.
local function publish(batch, family, keys, message)
  redis.pcall('PUBLISH', family .. Hash.tagged(keys.lock), message)
  if batch.cluster then
    redis.pcall('SPUBLISH', family .. Hash.tagged(keys.lock), message)
  end
end

local function field(claim)
  return 'baton:' .. claim.id .. (claim.mode == 'x' and ':write' or '')
end

local function fits(claim, mode)
  return mode == 'free' or mode == 'read' and claim.mode == 's'
end

-- The hash always has a TTL: RFencedLock reads a held key without one as its own success.
local function save(batch, keys, holder)
  local left = Claim.ending(holder) - batch.now
  call('SET', keys.side, Claim.line(holder), 'PX', format('%d', left))
  call('HSET', keys.lock, 'mode', holder.mode == 'x' and 'write' or 'read', field(holder), '1')
  if holder.mode == 'x' or call('PTTL', keys.lock) < left then
    call('PEXPIRE', keys.lock, format('%d', left))
  end
end

-- shorten saves a holder whose end has come closer, or removes it if that is past. Java's
-- waiters sleep for the TTL that they last saw, so they hear of any cut.
local function shorten(batch, keys, holder)
  local before = call('PTTL', keys.lock)
  if Claim.ending(holder) > batch.now then
    save(batch, keys, holder)
  else
    call('DEL', keys.side, holder.mode == 'x' and keys.lock or keys.side)
  end
  if holder.mode == 's' then
    local members = Hash.members(keys.lock, 'read')
    for _, key in ipairs(members.keys) do
      members.longest = math.max(members.longest, call('PTTL', key))
    end
    for _, lapsed in ipairs(members.lapsed) do
      call('HDEL', keys.lock, lapsed)
    end
    call('PEXPIRE', keys.lock, format('%d', members.longest)) -- zero deletes it
  end
  if call('PTTL', keys.lock) < before then
    publish(batch, 'redisson_lock__channel:', keys, '0')
    publish(batch, 'redisson_rwlock:', keys, '1')
  end
end

-- raiseCounter keeps the name's fences in one sequence with RFencedLock's. It returns nil
-- if the key is no counter.
local function raiseCounter(keys, floor, step)
  local last = redis.pcall('GET', keys.counter) or '0'
  local fence = type(last) == 'string' and tonumber(last) and format('%d', math.max(last + step, floor))
  return fence and call('SET', keys.counter, fence) and fence
end

local function addTombstone(keys)
  call('SET', keys.side, TOMBSTONE, 'PX', TOMBSTONE_LIFE, 'NX')
end

function verbs.acquire(batch, keys, holder, claim)
  if keys.hasTombstone or holder and Claim.trouble(holder, batch.now) then
    return 'lost'
  elseif holder and not Claim.mayBeGranted(claim, batch) then
    holder.deadline, holder.notBefore = 0, 0 -- a grant that was made just before the pause does not count
    shorten(batch, keys, holder)
    holder = nil
  end
  if not holder then
    local mode = Hash.mode(keys.lock)
    if mode == 'plain' and claim.mode == 's' or Hash.isMixed(keys.lock, mode) then
      return 'mixed'
    elseif not fits(claim, mode) then
      local lines = Hash.members(keys.lock, mode).lines
      return lines[1] and 'busy' or 'foreign', 0, call('PTTL', keys.lock), batch.now, table.concat(lines, '\n', 1, math.min(#lines, 3))
    elseif not Claim.mayBeGranted(claim, batch) then
      return 'busy', 0, -1, batch.now, ''
    end
    holder, claim.fence = claim, raiseCounter(keys, batch.nextFence, 1)
    if not claim.fence then
      return 'foreign', 0, -1
    end
  end
  Claim.confirm(holder, batch.now)
  save(batch, keys, holder)
  return 'granted', holder.fence + 0
end

function verbs.release(batch, keys, holder, claim)
  local outcome = 'absent'
  if holder then
    outcome = holder.deadline <= batch.now and 'absent' or holder.revoked and 'revoked' or 'ok'
    holder.deadline, holder.notBefore = 0, batch.unused and 0 or holder.notBefore
    shorten(batch, keys, holder)
  elseif not keys.hasTombstone then
    call('DEL', keys.side)
    if batch.restore and claim.fence ~= '0' and fits(claim, Hash.mode(keys.lock)) then
      outcome = 'ok' -- the server has forgotten it, and nobody else has had the lock
    end
  end
  -- A late acquire, or a renewal that restores, must not bring the claim back.
  if batch.unsure or batch.restore and not batch.unused then
    addTombstone(keys)
  end
  return outcome
end

-- restore makes room for a claim that the server has forgotten. Only baton's own holders
-- with lower fences are known to be stale.
local function restore(batch, keys, claim, left)
  if not batch.restore or keys.hasTombstone or left <= 0 then
    return nil
  end
  local mode = Hash.mode(keys.lock)
  if not fits(claim, mode) then
    local members = Hash.members(keys.lock, mode)
    local newer = members.java > 0 or mode == 'plain' or mode == 'other'
    for _, line in ipairs(members.lines) do
      newer = newer or string.match(line, '\t(%d+)') + 0 > claim.fence + 0
    end
    if newer then
      return nil
    end
    call('DEL', keys.lock)
  end
  claim.deadline, claim.notBefore = batch.now + left, claim.minHold > 0 and batch.now + claim.minHold or 0
  return raiseCounter(keys, claim.fence + 0, 0) and claim
end

function verbs.renew(batch, keys, holder, claim, life, left)
  holder = holder or restore(batch, keys, claim, left)
  if Claim.trouble(holder, batch.now) then
    return Claim.trouble(holder, batch.now)
  end
  holder.deadline = math.max(holder.deadline, batch.now + life)
  save(batch, keys, holder)
  return 'ok', holder.deadline - batch.now
end

function verbs.downgrade(batch, keys, holder)
  local trouble = Claim.trouble(holder, batch.now)
  if not trouble and holder.mode == 'x' then
    call('HDEL', keys.lock, field(holder))
    Claim.change(holder, holder.session, 's')
    save(batch, keys, holder)
    publish(batch, 'redisson_rwlock:', keys, '1')
  end
  return trouble or 'ok'
end

function verbs.revoke(batch, keys, holder)
  if holder then
    holder.revoked, holder.notBefore = true, 0
    holder.deadline = (batch.immediately or holder.fixed) and 0 or holder.deadline
    shorten(batch, keys, holder)
    if batch.restore then
      addTombstone(keys)
    end
    Claim.notify(holder, batch)
  end
  return 'ok'
end

function verbs.owns(batch, _, holder)
  return Claim.trouble(holder, batch.now) or holder.mode == 'x' and 'ok' or 'lost'
end

local function inspect(batch, key)
  local members = Hash.members(key, Hash.mode(key))
  local foreign = members.java > 0 or not members.lines[1]
  return 'seen', batch.now, foreign and call('PTTL', key) or -2, table.concat(members.lines, '\n')
end

return {
  -- Each name has its own counter, so the clock is enough. KEYS[1] is only for the write.
  drawFence = function(key, floor)
    local refusal = redis.pcall('SET', key, '', 'PX', '1').err
    return not refusal and floor or not string.find(refusal, 'OOM', 1, true) and error(refusal, 0) or nil
  end,
  apply = function(batch, i, request)
    if batch.verb == 'inspect' then
      return inspect(batch, KEYS[1 + i])
    end
    local keys = {lock = KEYS[1 + i], side = KEYS[batch.size + 1 + i], counter = KEYS[2 * batch.size + 1 + i]}
    local stored = call('GET', keys.side)
    local holder = stored and Claim.parseHolder(stored)
    keys.hasTombstone = stored == TOMBSTONE
    holder = holder and holder.deadline and redis.pcall('HEXISTS', keys.lock, field(holder)) == 1 and holder or nil
    return verbs[batch.verb](batch, keys, holder, Claim.parse(request))
  end,
  finish = function() end,
}
