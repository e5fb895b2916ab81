-- inspect.lua for Redisson's layout. It has no queue, and adds how many of the
-- holders are Java's.
local reply, clock = {0, '', 0, '', 0, ''}, redis.call('TIME')
local now = clock[1] * 1000 + math.floor(clock[2] / 1000)
for i = 1, #ARGV[1] do
  local key, ours, theirs = KEYS[i + 1], {}, 0
  if isReadWrite(mode(key)) then
    ours, theirs = members(key)
  end
  reply[i + 6] = {i, 'seen', now, redis.call('PTTL', key), lines(ours, #ours), {}, theirs}
end
return reply
