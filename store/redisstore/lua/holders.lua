-- The key of a lock: a string with a line for each holder. Any other value is another
-- library's, and is never written.
local Claim = ...
local call, format, match = redis.call, string.format, string.match
local Holders = {}

-- Returns a list of the live holders, which also has the fields key, foreign and changed.
-- Most holders of a shared lock are written back as they were, so each has only its line
-- and what decides who fits, until find reads the rest.
function Holders.load(key, now)
  local holders = {key = key, foreign = false, changed = false}
  local value = redis.pcall('GET', key)
  if not value then
    return holders
  end
  local lone = type(value) == 'string' and not string.find(value, '\n', 1, true) and Claim.parseHolder(value)
  if lone then
    if not lone.deadline then -- it is then the key's TTL
      local left = call('PTTL', key)
      lone.deadline, holders.changed = now + (left < 0 and lone.life or left + 1), left < 0
    end
    holders[1] = Claim.ending(lone) > now and lone or nil
    return holders
  end
  local at = 1
  while type(value) == 'string' and at <= #value do
    local tab = string.find(value, '\t', at, true) or #value
    local id, mode = match(value, '^baton1 (%w+) %w+ (%S+)', at)
    local deadline, notBefore, after = match(value, '^\t%d+\t(%d+)\t(%d+)\t[01]()', tab)
    if not (id and deadline) then
      break
    end
    local holder = {line = string.sub(value, at, after - 1), id = id, mode = mode, deadline = deadline + 0, notBefore = notBefore + 0}
    holders[#holders + 1], at = Claim.ending(holder) > now and holder or nil, after + 1
  end
  return at > 1 and at > #value and holders or {key = key, foreign = true}
end

-- Returns the whole holder with that id, which the caller may change, and its index.
function Holders.find(holders, id)
  for i = 1, #holders do
    if holders[i].id == id then
      holders[i] = holders[i].line and Claim.parseHolder(holders[i].line) or holders[i]
      holders.changed = true
      return holders[i], i
    end
  end
end

-- Returns the lines of the first few holders.
function Holders.text(holders, most)
  local lines = {}
  for i = 1, math.min(#holders, most) do
    lines[i] = holders[i].line or Claim.line(holders[i])
  end
  return table.concat(lines, '\n')
end

function Holders.save(holders, now)
  local first, last = holders[1], 0
  if not holders.changed then
    return
  elseif not first then
    call('DEL', holders.key)
  elseif #holders == 1 and first.record and first.mode == 'x' and first.notBefore == 0 and not first.revoked then
    call('SET', holders.key, first.record .. '\t' .. first.fence, 'PX', format('%d', first.deadline - now))
  else
    for i = 1, #holders do
      last = math.max(last, Claim.ending(holders[i]))
    end
    call('SET', holders.key, Holders.text(holders, #holders), 'PX', format('%d', last - now))
  end
end

return Holders
