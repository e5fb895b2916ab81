-- Reads locks without changing them. The keys and the reply have the form that
-- batch.lua describes. Each outcome has the time, then the lock's TTL, its value
-- if that is ours, and its queue.
local reply, n, clock = {0, '', 0, '', 0, ''}, #ARGV[1], redis.call('TIME')
local now = clock[1] * 1000 + math.floor(clock[2] / 1000)
for i = 1, n do
  local key = KEYS[i + 1]
  local ttl = redis.call('PTTL', key)
  local ours = ttl ~= -2 and redis.pcall('GETRANGE', key, '0', '6') == 'baton1 '
  reply[i + 6] = {i, 'seen', now, ttl, ours and redis.call('GET', key) or '',
    redis.call('ZRANGEBYSCORE', KEYS[n + 1 + i], '-inf', '+inf', 'WITHSCORES')}
end
return reply
