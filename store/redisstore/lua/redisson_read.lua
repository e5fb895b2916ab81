-- Reading a lock in Redisson's layout, which docs/redisson.md describes.

-- tagged is the form of a name that Redisson's other keys and channels carry.
local function tagged(key)
  return string.find(key, '{', 1, true) and key or '{' .. key .. '}'
end

-- members returns baton's live holders of a read/write hash; how many holders
-- Java has there, and the longest life among its readers; and the fields of
-- baton's holders that have lapsed.
local function members(key)
  local ours, theirs, longest, lapsed = {}, 0, 0, {}
  local hash = redis.call('HGETALL', key)
  for i = 1, #hash, 2 do
    local field = hash[i]
    local owner = string.match(field, '^baton:%w+')
    local side = tagged(key) .. ':' .. (owner or field) .. ':rwlock_timeout:'
    if owner then
      local line = redis.call('GET', side .. '1')
      local fence = line and string.match(line, '\t(%d+)')
      if fence then
        ours[#ours + 1] = {line = line, fence = fence + 0, key = side .. '1'}
      else
        lapsed[#lapsed + 1] = field
      end
    elseif field ~= 'mode' then
      local left = string.sub(field, -6) == ':write' and 1 or 0
      for hold = 1, tonumber(hash[i + 1]) or 0 do
        left = math.max(left, redis.call('PTTL', side .. hold))
      end
      theirs, longest = theirs + (left > 0 and 1 or 0), math.max(longest, left)
    end
  end
  return ours, theirs, longest, lapsed
end

local function lines(holders, most)
  local shown = {}
  for i = 1, math.min(#holders, most) do
    shown[i] = holders[i].line
  end
  return table.concat(shown, '\n')
end
