-- Reads the key of a lock in Redisson's layout, which docs/redisson.md describes.
local call = redis.call
-- A reader has a key for each re-entry. The bound keeps a large number in a hash that is
-- no lock from stalling the server.
local MOST_REENTRIES = 1000
local Hash = {}

-- tagged is the form of a name that Redisson's other keys and channels carry.
function Hash.tagged(key)
  return string.find(key, '{', 1, true) and key or '{' .. key .. '}'
end

-- Returns 'free', 'read', 'write', 'plain' (an RLock) or 'other'. Redisson's locks always
-- expire, so a hash that does not is the program's data.
function Hash.mode(key)
  local left = call('PTTL', key)
  if left < 0 then
    return left == -2 and 'free' or 'other'
  end
  local value = redis.pcall('HGET', key, 'mode')
  return not value and 'plain' or (value == 'read' or value == 'write') and value or 'other'
end

-- Describes the holders. lines and keys are those of baton's live ones, and lapsed has the
-- fields of its others. java counts Java's, and longest is the longest life among those.
function Hash.members(key, mode)
  local members = {lines = {}, keys = {}, lapsed = {}, java = 0, longest = 0}
  local hash = (mode == 'read' or mode == 'write') and call('HGETALL', key) or {}
  for i = 1, #hash, 2 do
    local field = hash[i]
    local ours = string.match(field, '^baton:%w+')
    local side = Hash.tagged(key) .. ':' .. (ours or field) .. ':rwlock_timeout:'
    local line = ours and call('GET', side .. '1')
    if line and string.find(line, '\t%d') then
      table.insert(members.lines, line)
      table.insert(members.keys, side .. '1')
    elseif ours then
      table.insert(members.lapsed, field)
    elseif field ~= 'mode' then
      local left = string.find(field, ':write$') and 1 or 0
      for hold = 1, math.min(tonumber(hash[i + 1]) or 0, MOST_REENTRIES) do
        left = math.max(left, call('PTTL', side .. hold))
      end
      members.java, members.longest = members.java + (left > 0 and 1 or 0), math.max(members.longest, left)
    end
  end
  return members
end

-- Reports whether one of Java's readers or writers has come in on top of an RLock.
function Hash.isMixed(key, mode)
  local fields, owners, count = (mode == 'read' or mode == 'write') and call('HKEYS', key) or {}, {}, 0
  if mode == 'read' then
    -- An RLock's field looks like a dead reader's, but it is older than "mode", and a small
    -- hash keeps its fields in order of age.
    return fields[1] ~= 'mode' and call('OBJECT', 'ENCODING', key) ~= 'hashtable' and not string.find(fields[1], '^baton:') and
      call('EXISTS', Hash.tagged(key) .. ':' .. fields[1] .. ':rwlock_timeout:1') == 0
  end
  for _, field in ipairs(fields) do
    local owner = string.gsub(field, ':write$', '')
    if field ~= 'mode' and not owners[owner] then
      owners[owner], count = true, count + 1
    end
  end
  return count > 1
end

return Hash
