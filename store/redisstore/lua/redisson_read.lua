-- Reading a lock in Redisson's layout, which docs/redisson.md describes.

-- tagged is the form of a name that Redisson's other keys and channels carry.
local function tagged(key)
  return string.find(key, '{', 1, true) and key or '{' .. key .. '}'
end

-- mode returns 'free', 'read', 'write', 'plain' (an RLock) or 'other'. Redisson's
-- locks always expire, so a hash that does not is the program's data.
local function mode(key)
  local left = redis.call('PTTL', key)
  if left < 0 then
    return left == -2 and 'free' or 'other'
  end
  local value = redis.pcall('HGET', key, 'mode')
  if value then
    return (value == 'read' or value == 'write') and value or 'other'
  end
  return 'plain'
end

local function isReadWrite(state)
  return state == 'read' or state == 'write'
end

-- A reader has a key for each re-entry. The bound keeps a large number in a hash
-- that is no lock from stalling the server.
local MOST_REENTRIES = 1000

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
      for hold = 1, math.min(tonumber(hash[i + 1]) or 0, MOST_REENTRIES) do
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
