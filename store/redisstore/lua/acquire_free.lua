-- Grants exclusive claims on names that nobody holds or waits for. ARGV[2] is the life in ms
-- that all of them ask for. If all are granted, the reply is their fence.
local call, KEYS, ARGV = redis.call, KEYS, ARGV
local count = #ARGV - 2
local queues = call('EXISTS', unpack(KEYS, count + 2))
if queues == count then
  return nil
end
local clock = call('TIME')
-- The names that are granted differ, so one fence serves them all.
local fence = require('fence')(KEYS[1], clock[1] * 1000000 + clock[2])
if not fence then
  return nil
end
local suffix, missed = string.format('\t%d', fence), nil
for i = 1, count do
  local awaited = queues > 0 and call('EXISTS', KEYS[count + 1 + i]) == 1
  if awaited or not call('SET', KEYS[1 + i], ARGV[2 + i] .. suffix, 'NX', 'PX', ARGV[2]) then
    missed = missed or {}
    missed[i] = true
  end
end
if not missed then
  return fence
end
local outcomes = {}
for i = 1, count do
  outcomes[i] = not missed[i] and {'granted', fence}
end
return outcomes
