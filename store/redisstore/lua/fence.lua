-- The counter from which fences and tickets are drawn. It never falls behind the
-- clock in microseconds, so it goes on rising after Redis has lost it.
local LAST_BIT = '8' -- where the last number starts: see new_counter.lua

-- Draws a number of at least floor, and returns it. If memory is full it returns nil,
-- unless the script has written before.
return function(key, floor)
  local reply = redis.pcall('BITFIELD', key, 'SET', 'i64', LAST_BIT, string.format('%d', floor))
  local last = reply[1]
  if not last and string.find(reply.err, 'OOM', 1, true) then
    return nil
  elseif not last then
    error(reply.err, 0)
  elseif last == 0 then -- there was no key
    redis.call('SET', key, require('new_counter', floor))
  elseif last >= floor then
    redis.call('BITFIELD', key, 'SET', 'i64', LAST_BIT, string.format('%d', last + 1))
    return last + 1
  end
  return floor
end
