-- Releases a holder that has no minimum hold, and grants the first waiter if that has the same mode.
-- It takes only cases in which no second waiter could be granted: an exclusive lock, or a
-- semaphore where the first two waiters want as many permits as were freed.
-- It releases the holders' lines that it is given, or else those in the requests.
local outcomes, lines = ...
local complete, PAGE, MAX_RESERVED = true, '8', 64
local call, find, format, match, sub, KEYS, ARGV = redis.call, string.find, string.format, string.match, string.sub, KEYS, ARGV
local WAITER_LIFE, HEARTBEAT = require('times')
local count, clock = #ARGV - 2, call('TIME')
local now, floor = clock[1] * 1000 + math.floor(clock[2] / 1000), clock[1] * 1000000 + clock[2]
local options, maxTerm, caller, channels = match(ARGV[1], '^%a+ (%S*) (%d+) (%w+) (.*)$')

-- Returns the other holders' lines and when the last of them ends. It returns nil if the line
-- is no live holder's, or if another ends so soon that the first waiter must be told.
local function without(value, line)
  if value == line then
    return '', 0
  end
  local from, to = find(type(value) == 'string' and value or '', line, 1, true)
  local deadline, after = match(from and value or '', '^\t(%d+)\t0\t0()', (to or 0) + 1)
  if not deadline or deadline + 0 <= now then
    return nil
  end
  local others, last = from == 1 and sub(value, after + 1) or sub(value, 1, from - 2) .. sub(value, after), 0
  local tab = find(others, '\t', 1, true)
  while tab do
    deadline, after = match(others, '^\t%d+\t(%d+)\t0\t0()', tab)
    if not deadline or deadline - now < HEARTBEAT then
      return nil
    end
    last, tab = math.max(last, deadline), find(others, '\t', after, true)
  end
  return others, last
end

-- Reserves fences for the waiters of a session that stand first. It returns what to add to the
-- notification of the grant before them: a 1 if another session is next, or else 0, and their ids.
local function reserve(queue, session)
  local ids, rival, page = {}, 0, nil
  repeat -- most need one page
    page = call('ZRANGEBYSCORE', queue, '(0', '+inf', 'LIMIT', format('%d', #ids), PAGE)
    for i = 1, #page do
      local id, owner = match(page[i], '^%S+ (%S+) (%S+)')
      if owner ~= session then
        rival = 1
        break
      end
      ids[#ids + 1] = id
    end
  until rival == 1 or #page < PAGE + 0 or #ids >= MAX_RESERVED
  floor = require('fence')(KEYS[1], floor + #ids - 1) + 1
  return format(' %d %s', rival, table.concat(ids, ' '))
end

-- Grants the first waiter as handOver in queue.lua would, and returns its line and deadline.
local function grantFirst(queue, mode, head)
  local id, session, asked, life, minHold = match(head[1], '^%S+ (%S+) (%S+) (%S+) [lt](%d+) (%d+)')
  local alike = asked == mode and (mode == 'x' or mode ~= 's' and head[3] and match(head[3], '^%S+ %S+ %S+ (%S+)') == mode)
  local deadline = alike and math.max(life, minHold) <= maxTerm + 0 and math.min(-(call('ZSCORE', queue, session) or 0), now + life)
  local fence = deadline and deadline - now >= HEARTBEAT and require('fence')(KEYS[1], floor)
  if not fence then
    return nil
  end
  floor = fence + 1
  call('ZREM', queue, head[1])
  if not head[3] then
    call('ZREMRANGEBYSCORE', queue, format('%d', -(now + WAITER_LIFE)), '0')
  end
  local text = id .. '\n'
  if options == ',unreplicated' then
    -- Fences are reserved only if the guard sets no limit, when call.go sends a maxTerm of nearly 1e15.
    local together = mode == 'x' and head[3] and match(head[3], '^%S+ %S+ (%S+)') == session and maxTerm + 0 > 1e14
    text = format('%s %d %d 0%s\n', id, fence, deadline - head[2] / 1000, together and reserve(queue, session) or '')
  end
  if session == caller then
    outcomes[count + 1] = (outcomes[count + 1] or '') .. text
  else
    redis.pcall('PUBLISH', channels .. session, text)
  end
  return format(mode == 'x' and '%s\t%d' or '%s\t%d\t%d\t0\t0', head[1], fence, deadline), deadline
end

local function release(key, queue, line)
  local others, last = without(redis.pcall('GET', key), line)
  local mode = match(line, '^%S+ %S+ %S+ (%S+)')
  -- Whoever waits for a reader still waits if others stay.
  local head = others and (mode ~= 's' or others == '') and call('ZRANGEBYSCORE', queue, '(0', '+inf', 'WITHSCORES', 'LIMIT', '0', '2')
  if head and head[1] then
    local granted, deadline = grantFirst(queue, mode, head)
    others, last = granted and (others == '' and granted or others .. '\n' .. granted), math.max(last, deadline or 0)
  end
  if others == '' then
    call('DEL', key)
  elseif others and redis.pcall('SET', key, others, 'PX', format('%d', last - now)).err then
    return nil -- memory is full, which fails only a script's first write
  end
  if others and call('ZSCORE', queue, '~') then -- see waiters.lua
    redis.pcall('PUBLISH', queue, '.')
  end
  return others and {'ok'}
end

for i = 1, count do
  outcomes[i] = outcomes[i] or (not lines or lines[i]) and release(KEYS[1 + i], KEYS[count + 1 + i], lines and lines[i] or ARGV[2 + i]) or false
  complete = complete and outcomes[i]
end
return outcomes, complete
