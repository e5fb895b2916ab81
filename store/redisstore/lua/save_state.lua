-- Replaces the guard's state in KEYS[1] with ARGV[2], if it still is ARGV[1], where empty
-- means none. Deleting it first lets the script write even when memory is full.
if (redis.call('GET', KEYS[1]) or '') ~= ARGV[1] then
  return 0
end
redis.call('DEL', KEYS[1])
redis.call('SET', KEYS[1], ARGV[2])
-- ARGV[3] is empty, or a mark to put ARGV[4] bytes into the fence counter in KEYS[2]: see lossmark.go.
if ARGV[3] ~= '' then
  local counter, at = redis.call('GET', KEYS[2]) or require('new_counter', 1), tonumber(ARGV[4])
  redis.call('SET', KEYS[2], string.sub(counter, 1, at) .. ARGV[3] .. string.sub(counter, at + #ARGV[3] + 1))
end
return 1
