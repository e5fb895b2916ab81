-- A batch of operations on baton's own layout, which docs/redis.md describes.
-- This part serves exclusive locks in the few commands that most calls need, and
-- leaves the rest to relay.lua and queue.lua. It makes few tables and no closures, since those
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
local call, sub, format, find, match = redis.call, string.sub, string.format, string.find, string.match
local KEYS, ARGV = KEYS, ARGV
local kinds, life = ARGV[1], ARGV[2]
local n = #kinds

-- The calm key says that the guard has just found nothing amiss. A lone
-- acquire of a free name then only needs the next fence.
local calm = KEYS[2 * n + 2]
local found = calm and call('EXISTS', calm, calm, KEYS[3]) -- 2 for calm, and 1 for a queue
if found == 2 then
  local fence = redis.pcall('BITFIELD', KEYS[1], 'INCRBY', 'i64', '8', '1')[1]
  if fence == 1 then
    call('DEL', KEYS[1]) -- it had been deleted by hand, and this is no state
  elseif fence and call('SET', KEYS[2], format('%s\t%d', ARGV[4], fence), 'NX', 'PX', life) then
    return fence
  end
end

local renewing = n == 0 or #ARGV > n + 3
local queued = n > 0 and (found and found % 2 or call('EXISTS', unpack(KEYS, n + 2, 2 * n + 1))) > 0

-- Find the releases and renewals whose claim is the lone holder. A finished
-- operation has its record cleared.
local open, own = n, nil
if kinds == 'r' and not queued then
  if redis.pcall('GET', KEYS[2]) == ARGV[4] then
    call('DEL', KEYS[2])
    return 0
  end
elseif n > 1 and sub(kinds, 1, 1) == 'r' or renewing and n > 0 then
  local count = renewing and n or #match(kinds, '^r*')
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

local now, fence, facts, run, replicas, news, gate, detail, restoring, calmFor = guard(not renewing)
if calm and calmFor and calmFor > 0 then
  call('SET', calm, '1', 'PX', format('%d', calmFor))
end

if open < n and not renewing then
  call('DEL', unpack(own, 1, n - open))
end
if not (gate or renewing) then
  -- These grants are on distinct names, so one fence serves them all.
  local suffix = format('\t%d', fence)
  local first, last, others = match(kinds, '^r*()[aw]*()f*()')
  for i = first, last - 1 do
    local record = ARGV[i + 3]
    if not (queued and (n == 1 or call('EXISTS', KEYS[n + 1 + i]) == 1)) and
      call('SET', KEYS[i + 1], record .. suffix, 'NX', 'PX', life ~= '' and life or match(record, '^%d+', 49)) then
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
      local ms = life ~= '' and life or match(ARGV[n + 3 + i], '^%d+')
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
