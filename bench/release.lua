if redis.call('GET', KEYS[1]) ~= ARGV[1] then
  return redis.error_reply('the lock is not held')
end
return redis.call('DEL', KEYS[1])
