-- Turns the last Pass of a turn into a release, where others wait: it removes the waiters that
-- are done, and returns the line of each holder that is. The request is as in pass.lua.
local call, find, match = redis.call, string.find, string.match
local count, lines, ID_WIDTH = #ARGV - 2, {}, 27
for i = 1, count do
  local done, queue = match(ARGV[2 + i], '^\n(.*)\n$'), KEYS[count + 1 + i]
  local line = done and redis.pcall('GET', KEYS[1 + i])
  local id = type(line) == 'string' and match(line, '^baton1 (%w+) [^\t]*\t%d+$')
  if id and find(done, id, 1, true) then
    local head, leaving = call('ZRANGEBYSCORE', queue, '(0', '+inf', 'LIMIT', '0', string.format('%d', #done / ID_WIDTH)), 0
    while head[leaving + 1] and find(done, match(head[leaving + 1], '^%S+ (%S+)'), 1, true) do
      leaving = leaving + 1
    end
    if leaving > 0 and leaving + 1 == #done / ID_WIDTH and head[leaving + 1] then
      call('ZREM', queue, unpack(head, 1, leaving))
      lines[i] = line
    end
  end
end
return lines
