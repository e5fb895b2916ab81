-- Renews lone exclusive holders. The key of such a lock has just the line that its holder sends,
-- and the key's TTL is the deadline. PEXPIRE always writes, which gives WAIT something to wait for.
local call, KEYS, ARGV = redis.call, KEYS, ARGV
local count = #ARGV - 2
local values, outcomes, complete = call('MGET', unpack(KEYS, 2, count + 1)), {}, true
for i = 1, count do
  local value, request = values[i], ARGV[2 + i]
  local life = value and string.sub(request, 1, #value) == value and string.match(request, '^\t(%d+)\t%d+$', #value + 1)
  local left = life and call('PTTL', KEYS[1 + i])
  if left and left > 0 then
    left = math.max(left, life)
    call('PEXPIRE', KEYS[1 + i], string.format('%d', left))
  end
  outcomes[i] = left and left > 0 and {'ok', left} or false
  complete = complete and outcomes[i]
end
return outcomes, complete
