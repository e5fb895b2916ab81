-- A batch of operations on baton's own layout, which docs/redis.md describes.
-- This part serves a lone exclusive holder with no waiters, in few commands,
-- and leaves the rest to queue.lua.
--
-- KEYS: the state key, n lock keys, n queue keys.
-- ARGV: a letter for each operation (see op.go); the lifetime in ms that all of
-- them ask for, or ''; the caller's settings; n records; for renewals, n terms.
--
-- The reply is the fence of the plain grants. If there is more to say, it is
-- {fence, run id, replicas, gate, detail, word for the caller, outcome...}, where
-- an outcome is {index, code, ...} and none means plain success.
local kinds, life = ARGV[1], ARGV[2]
local n = #kinds
local ACQUIRE, WAIT, RELEASE, RENEW = 97, 119, 114, 110
local renewing = kinds:byte() == RENEW or n == 0

local queued = n > 0 and redis.call('EXISTS', unpack(KEYS, n + 2, 2 * n + 1)) > 0
local freed, done, open = {}, {}, n
if renewing or kinds:find('r', 1, true) then
  local indices, keys, count = {}, {}, 0
  for i = 1, n do
    local kind = kinds:byte(i)
    if kind == RENEW or kind == RELEASE and not (queued and (n == 1 or redis.call('EXISTS', KEYS[n + 1 + i]) == 1)) then
      count = count + 1
      indices[count], keys[count] = i, KEYS[i + 1]
    end
  end
  local values = count > 0 and redis.call('MGET', unpack(keys))
  for j = 1, count do
    local i = indices[j]
    if values[j] == ARGV[i + 3] then
      done[i], open = true, open - 1
      freed[n - open] = keys[j]
    end
  end
  if open == 0 and not renewing then
    redis.call('DEL', unpack(freed))
    return 0
  end
end

local now, fence, facts, run, replicas, news, gate, detail, restoring = guard(not renewing)
local reply = {fence, run, replicas, gate or '', detail or 0, ''}
if fence == 0 and renewing then
  return reply -- the server cannot be checked; the gate lets only releases through
end

if renewing then
  for i = 1, n do
    if done[i] then
      local ms = life ~= '' and life or ARGV[n + 3 + i]:match('^%d+')
      local left = redis.call('PTTL', KEYS[i + 1])
      if left < ms + 0 then
        redis.call('PEXPIRE', KEYS[i + 1], ms)
      else
        reply[#reply + 1] = {i, 'left', left}
      end
    end
  end
else
  if open < n then
    redis.call('DEL', unpack(freed))
  end
  if not gate then
    -- These grants are on distinct names, so one fence serves them all.
    local suffix = string.format('\t%d', fence)
    for i = 1, n do
      local kind = kinds:byte(i)
      if (kind == ACQUIRE or kind == WAIT) and not (queued and (n == 1 or redis.call('EXISTS', KEYS[n + 1 + i]) == 1)) then
        local record = ARGV[i + 3]
        if redis.call('SET', KEYS[i + 1], record .. suffix, 'NX', 'PX', life ~= '' and life or record:match('^%d+', 49)) then
          done[i], open = true, open - 1
        end
      end
    end
  end
end
if open == 0 then
  return (news or #reply > 6) and reply or fence
end
