-- The verbs for values, whose keys come last in KEYS. 'value' reads one. 'owns' writes one, if
-- the layout's verb of that name finds the claim to be the exclusive holder. Its request goes on
-- with a line that has the life in ms and a 1 to publish the change, and then the value as
-- driver.Value encodes it.
local layout = ...

return function(batch, i, request)
  local key = KEYS[#KEYS - batch.size + i]
  if batch.verb == 'value' then
    return 'ok', 0, redis.call('GET', key) or ''
  end
  local claim, life, announce, at = string.match(request, '^([^\n]*)\n(%d+) (%d)\n()')
  local outcome = layout.apply(batch, i, claim)
  if outcome ~= 'ok' then
    return outcome
  end
  local value, stored = string.sub(request, at), redis.call('GET', key) or ''
  local function serial(text)
    return tonumber(string.sub(text, 17, 32), 16)
  end
  if string.sub(stored, 1, 16) ~= string.sub(value, 1, 16) or serial(value) > serial(stored) then
    redis.call('SET', key, value, 'PX', life)
    if announce == '1' then
      redis.pcall('PUBLISH', key, '.')
    end
  end
  return 'ok'
end
