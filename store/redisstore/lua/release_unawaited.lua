-- Releases exclusive holders that nobody waits for. The key of such a lock has exactly the
-- line that its holder sends. If all are released, the reply is zero.
local call, KEYS, ARGV = redis.call, KEYS, ARGV
local count = #ARGV - 2
local queues = call('EXISTS', unpack(KEYS, count + 2))
if queues == count then
  return nil
end
local values, freed = call('MGET', unpack(KEYS, 2, count + 1)), {}
for i = 1, count do
  values[i] = values[i] == ARGV[2 + i] and (queues == 0 or call('EXISTS', KEYS[count + 1 + i]) == 0)
  freed[#freed + 1] = values[i] and KEYS[1 + i] or nil
end
if freed[1] then
  call('DEL', unpack(freed))
end
if #freed == count then
  return 0, true
end
local outcomes = {}
for i = 1, count do
  outcomes[i] = values[i] and {'ok'}
end
return outcomes
