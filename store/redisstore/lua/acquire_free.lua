-- Grants claims on names that nobody holds or waits for. If all are granted, the reply is their
-- fence. ARGV[2] is their life in ms if all are exclusive and ask for that alone, or else 'acquire'.
local call, KEYS, ARGV = redis.call, KEYS, ARGV
local count = #ARGV - 2
local queues = call('EXISTS', unpack(KEYS, count + 2))
if queues == count then
  return nil
end
local clock = call('TIME')
local floor = clock[1] * 1000000 + clock[2]
if string.find(ARGV[1], '^%a+ %S*,aligned') then -- up to 20 ms, so that a quorum's servers mostly draw the same fence
  floor = floor - floor % 20000 + 20000
end
-- The names that are granted differ, so one fence serves them all.
local fence = require('fence')(KEYS[1], floor)
if not fence then
  return nil
end
local suffix, missed = string.format('\t%d', fence), nil
for i = 1, count do
  local line, ttl = ARGV[2 + i] .. suffix, ARGV[2]
  if ttl == 'acquire' then
    local mode, life, minHold = string.match(line, '^%S+ %S+ %S+ (%S+) [lt](%d+) (%d+)')
    if mode ~= 'x' or minHold ~= '0' then
      local now = clock[1] * 1000 + math.floor(clock[2] / 1000)
      line = string.format('%s\t%d\t%d\t0', line, now + life, minHold == '0' and 0 or now + minHold)
    end
    ttl = life + 0 > minHold + 0 and life or minHold
  end
  if queues > 0 and call('EXISTS', KEYS[count + 1 + i]) == 1 or not call('SET', KEYS[1 + i], line, 'NX', 'PX', ttl) then
    missed = missed or {}
    missed[i] = true
  end
end
if not missed then
  return fence, true
end
local outcomes = {}
for i = 1, count do
  outcomes[i] = not missed[i] and {'granted', fence}
end
return outcomes
