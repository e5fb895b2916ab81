-- Reads locks without changing them. KEYS are pairs of a lock key and its queue
-- key. The reply is the time, then for each lock its TTL, its value if that is
-- ours, and its queue.
local reply = {redis.call('TIME')}
for i = 1, #KEYS, 2 do
  local ours = redis.pcall('GETRANGE', KEYS[i], '0', '6') == 'baton1 '
  reply[#reply + 1] = {
    redis.call('PTTL', KEYS[i]),
    ours and redis.call('GET', KEYS[i]) or '',
    redis.call('ZRANGEBYSCORE', KEYS[i + 1], '-inf', '+inf', 'WITHSCORES'),
  }
end
return reply
