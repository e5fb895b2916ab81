-- A batch of operations on baton's own layout, which docs/redis.md describes.
-- This part serves exclusive locks in the few commands that most calls need, and
-- leaves the rest to queue.lua. It makes few tables and no closures, since those
-- cost more here than the commands do.
--
-- KEYS: the state key, n lock keys, n queue keys, and perhaps the calm key.
-- ARGV: a letter for each operation (see op.go), plain releases first, then
-- plain acquires, then a quorum's fences; the lifetime in ms that all of them
-- ask for, or ''; the caller's settings; n records; for renewals, n terms.
--
-- The reply is the fence of the plain grants. If there is more to say, it is
-- {fence, run id, replicas, gate, detail, word for the caller, outcome...}, where
-- an outcome is {index, code, ...} and none means plain success.
local call, sub, format = redis.call, string.sub, string.format
local KEYS, ARGV = KEYS, ARGV
local kinds, life = ARGV[1], ARGV[2]
local n = #kinds

-- The calm key says that the guard found nothing amiss in the last 5 ms. A lone
-- acquire of a free name then only needs the next fence.
local calm = KEYS[2 * n + 2]
if calm and call('EXISTS', calm, calm, KEYS[3]) == 2 then
  local fence = redis.pcall('BITFIELD', KEYS[1], 'INCRBY', 'i64', '8', '1')[1]
  if fence == 1 then
    call('DEL', KEYS[1]) -- it had been deleted by hand, and this is no state
  elseif fence and call('SET', KEYS[2], format('%s\t%d', ARGV[4], fence), 'NX', 'PX', life) then
    return fence
  end
end

local WAITER_LIFE = 3000
local renewing = n == 0 or #ARGV > n + 3
local queued = n > 0 and call('EXISTS', unpack(KEYS, n + 2, 2 * n + 1)) > 0

-- Find the releases and renewals whose claim is the lone holder. A finished
-- operation has its record cleared.
local open, own = n, nil
if kinds == 'r' and not queued then
  if redis.pcall('GET', KEYS[2]) == ARGV[4] then
    call('DEL', KEYS[2])
    return 0
  end
elseif n > 1 and sub(kinds, 1, 1) == 'r' or renewing and n > 0 then
  local count = renewing and n or #string.match(kinds, '^r*')
  own = call('MGET', unpack(KEYS, 2, count + 1))
  for i = 1, count do
    local value = own[i]
    own[i] = nil
    if value == ARGV[i + 3] and (renewing or not queued or call('EXISTS', KEYS[n + 1 + i]) == 0) then
      ARGV[i + 3], open = false, open - 1
      own[n - open] = KEYS[i + 1]
    end
  end
  if open == 0 and not renewing then
    call('DEL', unpack(own, 1, n))
    return 0
  end
end

local now, fence, facts, run, replicas, news, gate, detail, restoring, checked = guard(not renewing)
if calm and checked and not news then
  call('SET', calm, '1', 'PX', '5')
end

if n == 1 and not (gate or renewing) then
  local key, queue, record = KEYS[2], KEYS[3], ARGV[4]
  if kinds == 'r' and queued then
    -- A hand-over to an exclusive waiter that is alive, and not the last.
    local head = call('ZRANGEBYSCORE', queue, '(0', '+inf', 'WITHSCORES', 'LIMIT', '0', '2')
    local waiter = head[3] and head[1]
    local ms = waiter and string.match(waiter, '^x [lt](%d+)', 46)
    local session = ms and sub(waiter, 35, 44)
    local alive = ms and -(call('ZSCORE', queue, session) or 0) - now
    if ms and alive > 0 and redis.pcall('GET', key) == record then
      ms = math.min(ms, alive)
      call('ZREM', queue, waiter)
      call('SET', key, format('%s\t%d', waiter, fence), 'PX', format('%d', ms))
      local word = format('%s %d %d %d', sub(waiter, 8, 33), fence, now + ms - head[2] / 1000, replicas)
      if session == sub(ARGV[3], 21, 30) then
        return {fence, run, replicas, '', 0, word}
      end
      redis.pcall('PUBLISH', sub(ARGV[3], 31, -16) .. session, word)
      return news and {fence, run, replicas, '', 0, ''} or fence
    end
  elseif kinds == 'w' and queued then
    -- A newcomer to a queue that its session is in, behind an exclusive holder.
    local value, session = redis.pcall('GET', key), sub(record, 35, 44)
    if type(value) == 'string' and sub(value, 45, 47) == ' x ' and string.find(value, '^baton1 [^\t]+\t%d+$') and
      sub(value, 8, 33) ~= sub(record, 8, 33) then
      local known = call('ZMSCORE', queue, session, record, sub(record, 8, 33))
      local left = call('PTTL', key)
      if known[1] and not known[2] and not known[3] and left >= 0 then
        call('ZADD', queue, format('%d', fence), record, format('%d', -(now + WAITER_LIFE)), session)
        if call('PTTL', queue) < WAITER_LIFE then
          call('PEXPIRE', queue, '3000')
        end
        return {fence, run, replicas, '', 0, '', {1, 'busy', fence, left, now, value}}
      end
    end
  end
end

if open < n and not renewing then
  call('DEL', unpack(own, 1, n - open))
end
if not (gate or renewing) then
  -- These grants are on distinct names, so one fence serves them all.
  local suffix = format('\t%d', fence)
  local first, last, others = string.match(kinds, '^r*()[aw]*()f*()')
  for i = first, last - 1 do
    local record = ARGV[i + 3]
    if not (queued and (n == 1 or call('EXISTS', KEYS[n + 1 + i]) == 1)) and
      call('SET', KEYS[i + 1], record .. suffix, 'NX', 'PX', life ~= '' and life or string.match(record, '^%d+', 49)) then
      ARGV[i + 3], open = false, open - 1
    end
  end
  for i = last, others - 1 do
    -- A quorum's fence, for a lone holder. Fences have 16 digits.
    local line, value = ARGV[i + 3], redis.pcall('GET', KEYS[i + 1])
    if type(value) == 'string' and sub(value, 1, -17) == sub(line, 1, -17) and (tonumber(sub(line, -16)) or math.huge) <= fence then
      call('SET', KEYS[i + 1], line, 'KEEPTTL')
      ARGV[i + 3], open = false, open - 1
    end
  end
  if open == 0 and not news then
    return fence
  end
end

local reply = {fence, run, replicas, gate or '', detail or 0, ''}
if renewing and (fence == 0 or gate == 'deposed') then
  return reply -- these gates let only releases through
elseif renewing then
  for i = 1, n do
    if not ARGV[i + 3] then
      local ms = life ~= '' and life or string.match(ARGV[n + 3 + i], '^%d+')
      local left = call('PTTL', KEYS[i + 1])
      if left < ms + 0 and ms ~= '0' then -- a check must not delete a key that has no expiry
        call('PEXPIRE', KEYS[i + 1], ms)
      else
        reply[#reply + 1] = {i, 'left', left}
      end
    end
  end
end
if open == 0 then
  return reply
end
