-- inspect.lua for Redisson's layout. It has no queue, and adds how many of the
-- holders are Java's.
local reply = {redis.call('TIME')}
for i = 1, #KEYS, 2 do
  local ours, theirs = {}, 0
  if isReadWrite(mode(KEYS[i])) then
    ours, theirs = members(KEYS[i])
  end
  reply[#reply + 1] = {redis.call('PTTL', KEYS[i]), lines(ours, #ours), {}, theirs}
end
return reply
