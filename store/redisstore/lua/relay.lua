-- The steps that a lock takes over and over, served without reading all of its
-- holders. Each function here reports whether it did its step. What is not
-- plainly one of these stays open for queue.lua, which can do any of them.
-- relay_test.go compares the two, one operation at a time and with nothing lapsing.
--
-- In a record (see record.go), bytes 8-33 are the id and 35-44 the session, and the
-- mode starts at 46. The queue key is a sorted set: a waiter's record has its ticket
-- as score; a session that waits, and an id that is barred, have their deadline, negated.

-- These serve queue.lua too.
local WAITER_LIFE = 3000
local HEARTBEAT = 900
local caller, channel = sub(ARGV[3], 22, 31), sub(ARGV[3], 32, -16)
local drawn = 0 -- how many fences and tickets have been used

-- A holder that lapses goes unnoticed here for at most so many ms.
local BLIND = 100

-- firstLive returns the first holder's line, unless that has lapsed.
local function firstLive(value)
  local deadline, after = match(value, '^\t%d+\t?(%d*)[%d\t]*()', find(value, '\t', 1, true))
  return deadline and (deadline == '' or deadline + 0 > now) and sub(value, 1, after - 1)
end

-- without returns the lines of a reader's or a permit's fellows, and the key's TTL.
-- That is not cut, so it must owe little to the holder that leaves.
local function without(key, line)
  local value = redis.pcall('GET', key)
  local from, to = find(type(value) == 'string' and value or '', line, 1, true)
  if from then
    local deadline, after = match(value, '^\t(%d+)\t0\t0()', to + 1)
    local ttl = deadline and deadline - now > 0 and deadline - now <= WAITER_LIFE and call('PTTL', key)
    if ttl and ttl > 0 then
      return from == 1 and sub(value, after + 1) or sub(value, 1, from - 2) .. sub(value, after), ttl
    end
  end
end

-- A reader leaves others behind, so whoever waited for it still waits.
local function leave(key, line)
  local others = without(key, line)
  return others and firstLive(others) and call('SET', key, others, 'KEEPTTL')
end

-- A writer or a permit passes its place to a live waiter of the very same mode.
-- The one behind that has this mode too, or follows a writer, so it cannot fit.
local function pass(key, queue, line, granted)
  local head, mode = call('ZRANGEBYSCORE', queue, '(0', '+inf', 'WITHSCORES', 'LIMIT', '0', '2'), match(line, '^%S+ ', 46)
  local waiter = head[3] and (mode == 'x ' or sub(head[3], 46, 45 + #mode) == mode) and head[1]
  local ms = waiter and match(waiter, '^' .. mode .. '[lt](%d+)', 46)
  local session = ms and sub(waiter, 35, 44)
  ms = ms and math.min(ms, -(call('ZSCORE', queue, session) or 0) - now)
  if not ms or ms < HEARTBEAT then -- the next waiter must hear of an end that is so close
    return false
  elseif mode == 'x ' then
    if redis.pcall('GET', key) ~= line then
      return false
    end
    call('SET', key, format('%s\t%d', waiter, granted), 'PX', format('%d', ms))
  else
    local others, ttl = without(key, line)
    if not others or find(others, '\t0\t[1-9]') then -- and of a holder that has let go
      return false
    end
    call('SET', key, others .. format('%s%s\t%d\t%d\t0\t0', others == '' and '' or '\n', waiter, granted, now + ms), 'PX', format('%d', math.max(ttl, ms)))
  end
  call('ZREM', queue, waiter)
  local word = format('%s %d %d %d\n', sub(waiter, 8, 33), granted, now + ms - head[2] / 1000, replicas)
  if session == caller then
    reply[6] = reply[6] .. word
  else
    redis.pcall('PUBLISH', channel .. session, word)
  end
  return true
end

-- refuse answers a claim that has to wait for the first holder, if that is live.
local function refuse(key, record, ticket, i)
  local value = redis.pcall('GET', key)
  local shown = type(value) == 'string' and sub(value, 1, 7) == 'baton1 ' and not find(value, sub(record, 8, 33), 1, true) and
    match(value, '^p%d+(/%d+ )', 46) == match(record, '^p%d+(/%d+ )', 46) and firstLive(value)
  local ttl = shown and call('PTTL', key)
  if ttl and ttl >= 0 then
    -- The TTL is when the last holder ends. A waiter soon asks when the first does.
    reply[#reply + 1] = {i, 'busy', ticket, sub(value, 46, 46) == 'x' and ttl or math.min(ttl, BLIND), now, shown}
    return true
  end
end

-- A newcomer joins a queue in which queue.lua has just seen its session, so there
-- are waiters ahead.
local function join(key, queue, record, ticket, i)
  local known = call('ZMSCORE', queue, caller, record, sub(record, 8, 33))
  return -(known[1] or 0) > now + WAITER_LIFE - BLIND and not known[2] and not known[3] and
    refuse(key, record, ticket, i) and call('ZADD', queue, format('%d', ticket), record)
end

-- take grants a name that nobody holds or waits for, in any mode.
local function take(key, record)
  local ms, minHold = match(record, '^%S+ [lt](%d+) (%d+) ', 46)
  return call('SET', key, format('%s\t%d\t%d\t%d\t0', record, fence, now + ms, minHold == '0' and 0 or now + minHold),
    'NX', 'PX', ms + 0 > minHold + 0 and ms or minHold)
end

-- vacate releases the only holder of a name that nobody waits for. Its minimum
-- hold stays.
local function vacate(key, line)
  local value = redis.pcall('GET', key)
  local deadline, notBefore = match(type(value) == 'string' and sub(value, 1, #line) == line and value or '', '^\t(%d+)\t(%d+)\t0$', #line + 1)
  if not deadline or deadline + 0 <= now then
    return false
  end
  return notBefore + 0 <= now and call('DEL', key) or call('SET', key, format('%s\t0\t%s\t0', line, notBefore), 'PX', format('%d', notBefore - now))
end

if not (gate or renewing) then
  for i = 1, n do
    local given, kind, key, queue, done = ARGV[i + 3], sub(kinds, i, i), KEYS[i + 1], KEYS[n + 1 + i], false
    if given and kind == 'a' then
      done = refuse(key, given, 0, i)
    elseif given and queued then
      if kind == 'r' and sub(given, 46, 46) == 's' then
        done = leave(key, given)
      elseif kind == 'r' then
        done = pass(key, queue, given, fence + drawn)
      elseif kind == 'w' or kind == 'W' then
        done = join(key, queue, given, fence + drawn, i)
      end
    elseif given and (kind == 'A' or kind == 'W') then
      done = take(key, given)
    elseif given and kind == 'r' then
      done = vacate(key, given)
    end
    if done then
      ARGV[i + 3], open, drawn = false, open - 1, drawn + 1
    end
  end
  if open == 0 then
    return (news or reply[7] or reply[6] ~= '') and reply or fence
  end
end
