-- Replaces the guard's state in KEYS[1] with ARGV[2], if it still is ARGV[1], where empty
-- means none. Deleting it first lets the script write even when memory is full.
if (redis.call('GET', KEYS[1]) or '') ~= ARGV[1] then
  return 0
end
redis.call('DEL', KEYS[1])
redis.call('SET', KEYS[1], ARGV[2])
return 1
