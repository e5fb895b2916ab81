-- Reading and writing a lock's key, whose format record.go describes.
local locks = {}

-- setMode reads the mode that starts at a position of text. It returns the claim,
-- or nil if there is no mode.
local function setMode(claim, text, at)
  local letter = sub(text, at, at)
  if letter == 'p' then
    local permits, limit = match(text, '^(%d+)/(%d+) ', at + 1)
    if not permits then
      return nil
    end
    claim.permits, claim.limit = permits + 0, limit + 0
  elseif letter ~= 'x' and letter ~= 's' then
    return nil
  end
  claim.mode = letter
  return claim
end

local function parse(record)
  local term, ms, minHold = match(record, '^ %S+ ([lt])(%d+) (%d+) ', 45)
  return term and setMode({record = record, id = sub(record, 8, 33), session = sub(record, 35, 44), mode = '', fixed = term == 't',
    life = ms + 0, minHold = minHold + 0, permits = 0, limit = 0, deadline = 0, notBefore = 0, fence = ''}, record, 46)
end

local function ending(holder)
  return holder.deadline > holder.notBefore and holder.deadline or holder.notBefore
end

-- skim reads as much of the line at a position as it takes to see who fits, and
-- returns where the next starts. Most holders are written back as they were.
local function skim(value, at, lock)
  local tab = find(value, '\t', at, true)
  if not tab then
    return nil
  end
  local deadline, notBefore, after = match(value, '^\t%d+\t(%d+)\t(%d+)\t[01]()', tab)
  if deadline then
    return setMode({line = sub(value, at, after - 1), id = sub(value, at + 7, at + 32), mode = '', permits = 0, limit = 0,
      deadline = deadline + 0, notBefore = notBefore + 0}, value, at + 45), after + 1
  end
  local holder = at == 1 and find(value, '^\t%d+$', tab) and parse(sub(value, 1, tab - 1))
  if holder then
    local left = call('PTTL', lock.key)
    holder.fence, holder.deadline, lock.dirty = sub(value, tab + 1), now + (left < 0 and holder.life or left + 1), left < 0
  end
  return holder, #value + 1
end

-- expand reads the rest of a holder that was skimmed.
local function expand(holder)
  if not holder.line then
    return holder
  end
  local text = holder.line
  local tab = find(text, '\t', 1, true)
  local whole = parse(sub(text, 1, tab - 1))
  if whole then
    whole.fence, whole.revoked, whole.deadline, whole.notBefore = match(text, '^%d+', tab + 1), sub(text, -1) == '1', holder.deadline, holder.notBefore
  end
  return whole
end

-- load reads a lock once per batch. Whatever is not ours is foreign, and is
-- never written.
local function load(i)
  local key = KEYS[i + 1]
  local lock = locks[key]
  if lock then
    return lock
  end
  lock = {key = key, queue = KEYS[n + 1 + i], holders = {}, alive = {}, dirty = false}
  locks[key] = lock
  local value = redis.pcall('GET', key)
  if type(value) == 'string' and value:sub(1, 7) == 'baton1 ' then
    local at = 1
    while at <= #value do
      local holder, next = skim(value, at, lock)
      if not holder then
        lock.foreign = true
        break
      elseif ending(holder) > now then
        lock.holders[#lock.holders + 1] = holder
      else
        lock.dirty = true
      end
      at = next
    end
  elseif value then
    lock.foreign = true
  end
  if lock.foreign then
    lock.holders = {}
  end
  return lock
end

local function line(holder)
  return holder.line or
    format('%s\t%s\t%d\t%d\t%d', holder.record, holder.fence, holder.deadline, holder.notBefore, holder.revoked and 1 or 0)
end

local function holderOf(lock, id)
  local holders = lock.holders
  for j = 1, #holders do
    local holder = holders[j].id == id and expand(holders[j])
    if holder then
      holders[j] = holder
      return holder, j
    end
  end
end

local function save(lock)
  if not lock.dirty or lock.foreign then
    return
  end
  local only = lock.holders[1]
  only = only and only.mode == 'x' and expand(only) or only
  if not only then
    call('DEL', lock.key)
  elseif #lock.holders == 1 and only.mode == 'x' and only.record and only.notBefore == 0 and not only.revoked then
    call('SET', lock.key, only.record .. '\t' .. only.fence, 'PX', format('%d', only.deadline - now))
  else
    local lines, last = {}, 0
    for j, holder in ipairs(lock.holders) do
      lines[j], last = line(holder), math.max(last, ending(holder))
    end
    call('SET', lock.key, table.concat(lines, '\n'), 'PX', format('%d', last - now))
  end
end
