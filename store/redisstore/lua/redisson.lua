-- A batch of operations on Redisson's layout. Arguments and reply are those of
-- batch.lua, but KEYS has a claim's side key where that has its queue key, and
-- then n fence counters.
--
-- Every hold is written as one of RReadWriteLock's. That family looks at the
-- field "mode", and RLock at whether the key exists, so both wait for it.
local call, format = redis.call, string.format
local kinds = ARGV[1]
local n = #kinds
local BARRED, BARRED_LIFE = 'barred', '15000'
local cluster = string.byte(ARGV[3], 20) == 1

local renewing = n == 0 or #ARGV > n + 3
local now, fence, _, run, replicas, _, gate, detail, restoring = guard(not renewing)
local reply = {fence, run, replicas, gate or '', detail or 0, ''}
if renewing and (fence == 0 or gate == 'deposed') then
  return reply
end

-- Java listens on sharded channels in a Cluster, unless told not to. The caller
-- may have no right to publish; its own waiters poll as well.
local function publish(channel, message)
  redis.pcall('PUBLISH', channel, message)
  if cluster then
    redis.pcall('SPUBLISH', channel, message)
  end
end

local function wakeReaders(c)
  publish('redisson_rwlock:' .. tagged(c.key), '1')
end

local function field(c)
  return 'baton:' .. c.id .. (c.mode == 'x' and ':write' or '')
end

-- load returns the claim as the store has it, or else as the caller gave it.
local function load(i)
  local given, side = ARGV[i + 3], KEYS[n + 1 + i]
  local stored = call('GET', side)
  local c = {key = KEYS[i + 1], side = side, counter = KEYS[2 * n + 1 + i], id = string.sub(given, 8, 33),
    barred = stored == BARRED, held = false, record = '', mode = '', fence = '', deadline = 0, notBefore = 0, revoked = false}
  if stored and not c.barred then
    local record, granted, deadline, notBefore, revoked = string.match(stored, '^([^\t]+)\t(%d+)\t(%d+)\t(%d+)\t([01])$')
    c.mode = record and string.sub(record, 46, 46)
    if record and redis.pcall('HEXISTS', c.key, field(c)) == 1 then
      c.held, c.record, c.fence, c.deadline, c.notBefore, c.revoked = true, record, granted, deadline + 0, notBefore + 0, revoked == '1'
      return c
    end
  end
  c.record, c.fence = string.match(given, '^([^\t]+)\t?(%d*)')
  c.mode = string.sub(c.record, 46, 46)
  return c
end

-- terms returns whether the hold is fixed, its life and its minimum hold.
local function terms(record)
  local term, life, minHold = string.match(record, '^([lt])(%d+) (%d+) ', 48)
  return term == 't', life + 0, minHold + 0
end

-- save writes a holder. The hash always has a TTL: RFencedLock reads a held key
-- without one as its own success.
local function save(c)
  local left = math.max(c.deadline, c.notBefore) - now
  local ms = format('%d', left)
  call('SET', c.side, format('%s\t%s\t%d\t%d\t%d', c.record, c.fence, c.deadline, c.notBefore, c.revoked and 1 or 0), 'PX', ms)
  if not c.held then
    call('HSET', c.key, 'mode', c.mode == 'x' and 'write' or 'read', field(c), '1')
  end
  if c.mode == 'x' or call('PTTL', c.key) < left then
    call('PEXPIRE', c.key, ms)
  end
end

-- shorten saves a holder whose end has come closer, or removes it if that is past.
-- Java's waiters sleep for the TTL that they last saw, so they hear of any cut.
local function shorten(c)
  local before = call('PTTL', c.key)
  if c.deadline > now or c.notBefore > now then
    save(c)
  elseif c.mode == 'x' then
    call('DEL', c.key, c.side)
  else
    call('DEL', c.side)
  end
  if c.mode == 's' then
    local ours, _, longest, lapsed = members(c.key)
    for _, other in ipairs(ours) do
      longest = math.max(longest, call('PTTL', other.key))
    end
    for _, gone in ipairs(lapsed) do
      call('HDEL', c.key, gone)
    end
    call('PEXPIRE', c.key, format('%d', longest)) -- zero deletes it
  end
  if call('PTTL', c.key) < before then
    publish('redisson_lock__channel:' .. tagged(c.key), '0')
    wakeReaders(c)
  end
end

local function fits(c, state)
  return state == 'free' or state == 'read' and c.mode == 's'
end

-- mixed reports whether one of Java's readers or writers has come in on top of an
-- RLock.
local function mixed(key, state)
  local names, owners, count = call('HKEYS', key), {}, 0
  if state == 'read' then
    -- An RLock's field looks like a dead reader's, but it is older than "mode",
    -- and a small hash keeps its fields in order of age.
    return names[1] ~= 'mode' and call('OBJECT', 'ENCODING', key) ~= 'hashtable' and
      not string.find(names[1], '^baton:') and call('EXISTS', tagged(key) .. ':' .. names[1] .. ':rwlock_timeout:1') == 0
  end
  for _, name in ipairs(names) do
    local owner = string.gsub(name, ':write$', '')
    if name ~= 'mode' and not owners[owner] then
      owners[owner], count = true, count + 1
    end
  end
  return count > 1
end

-- raiseCounter keeps the name's fences in one sequence with RFencedLock's.
local function raiseCounter(c, least, step)
  local last = redis.pcall('GET', c.counter) or '0'
  local drawn = type(last) == 'string' and tonumber(last)
  if drawn then
    drawn = format('%d', math.max(drawn + step, least))
    call('SET', c.counter, drawn)
  end
  return drawn
end

local function acquire(c)
  if c.barred or c.held and (c.revoked or c.deadline <= now) then
    return 'lost'
  end
  local state = not c.held and mode(c.key)
  if state == 'plain' and c.mode == 's' or isReadWrite(state) and mixed(c.key, state) then
    return 'mixed'
  elseif state and not fits(c, state) then
    local ours = isReadWrite(state) and members(c.key) or {}
    return ours[1] and 'busy' or 'foreign', 0, call('PTTL', c.key), now, lines(ours, 3)
  elseif gate then
    return 'busy', 0, -1, now, ''
  elseif not c.held then
    c.fence = raiseCounter(c, fence, 1)
    if not c.fence then
      return 'foreign', 0, -1
    end
  end
  local _, life, minHold = terms(c.record)
  c.deadline = math.max(c.deadline, now + life)
  c.notBefore = c.notBefore == 0 and minHold > 0 and now + minHold or c.notBefore
  save(c)
  return 'held', c.fence + 0
end

local function bar(c)
  call('SET', c.side, BARRED, 'PX', BARRED_LIFE, 'NX')
end

local function release(c, unused, unsure)
  local outcome = 'absent'
  if c.held then
    outcome = c.deadline <= now and 'absent' or c.revoked and 'revoked' or nil
    c.deadline, c.notBefore = 0, unused and 0 or c.notBefore
    shorten(c)
  elseif not c.barred then
    call('DEL', c.side)
    if restoring and c.fence ~= '0' and fits(c, mode(c.key)) then
      outcome = nil -- it was forgotten, not lost
    end
  end
  if unsure or restoring and not unused then
    bar(c)
  end
  return outcome
end

-- restore makes room for a claim that this server has forgotten. Only holders
-- of baton's with lower fences are known to be stale.
local function restore(c, left)
  if not restoring or c.barred or left <= 0 then
    return false
  end
  local state = mode(c.key)
  if not fits(c, state) then
    if not isReadWrite(state) then
      return false
    end
    local ours, theirs = members(c.key)
    for _, other in ipairs(ours) do
      theirs = theirs + (other.fence > c.fence + 0 and 1 or 0)
    end
    if theirs > 0 then
      return false
    end
    call('DEL', c.key)
  end
  local _, _, minHold = terms(c.record)
  c.deadline, c.notBefore = now + left, minHold > 0 and now + minHold or 0
  return raiseCounter(c, c.fence + 0, 0)
end

local function renew(c, asked)
  local ms, left = string.match(asked, '^(%d+) (%d+)$')
  if not (c.held or restore(c, left + 0)) or c.deadline <= now then
    return 'lost'
  elseif c.revoked then
    return 'revoked'
  end
  c.deadline = math.max(c.deadline, now + ms)
  save(c)
  return 'left', c.deadline - now
end

local function downgrade(c)
  if not c.held or c.deadline <= now then
    return 'lost'
  elseif c.revoked then
    return 'revoked'
  elseif c.mode == 'x' then
    call('HDEL', c.key, field(c))
    c.held, c.mode, c.record = false, 's', string.sub(c.record, 1, 45) .. 's' .. string.sub(c.record, 47)
    save(c)
    wakeReaders(c)
  end
end

local function revoke(c, atOnce)
  if c.held then
    c.revoked, c.notBefore = true, 0
    if atOnce or terms(c.record) then
      c.deadline = 0
    end
    shorten(c)
    if restoring then
      bar(c)
    end
    redis.pcall('PUBLISH', string.sub(ARGV[3], 32, -16) .. string.sub(c.record, 35, 44), c.id)
  end
end

for i = 1, n do
  local kind, c, outcome = string.sub(kinds, i, i), load(i)
  if string.find('aAwW', kind, 1, true) then
    outcome = {i, acquire(c)}
  elseif string.find('rRuU', kind, 1, true) then
    outcome = {i, release(c, kind == 'u' or kind == 'U', kind == 'R' or kind == 'U')}
  elseif kind == 'n' then
    outcome = {i, renew(c, ARGV[n + 3 + i])}
  elseif kind == 'd' then
    outcome = {i, downgrade(c)}
  else
    outcome = {i, revoke(c, kind == 'V')}
  end
  if outcome[2] then
    reply[#reply + 1] = outcome
  end
end
return reply
