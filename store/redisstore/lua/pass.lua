-- The verb for driver.Passer's Pass, as Tx.Pass in package driver/queue has it. The request has
-- three lines: the holder's record and fence, or nothing; the ids that are done; and the ids
-- that want fences. The outcome has the first of those fences, their number, and 1 if another
-- session waits behind them.
local Claim, Holders, Waiters, draw, handOver = ...
local match = string.match
local ID_WIDTH = 27 -- with the space that follows it

-- Returns the records of the first waiters, alive or not.
local function head(waiters, count)
  return waiters.exists and redis.call('ZRANGEBYSCORE', waiters.key, '(0', '+inf', 'LIMIT', '0', string.format('%d', count)) or {}
end

local function idOf(record)
  return match(record, '^%S+ (%S+)')
end

return function(batch, holders, waiters, request)
  local line, doneIDs, nextIDs = match(request, '^([^\n]*)\n([^\n]*)\n(.*)$')
  local claim, done, queue = Claim.parse(line), {}, {}
  for id in string.gmatch(doneIDs, '%S+') do
    done[id] = true
  end
  local leaving = {}
  for _, record in ipairs(head(waiters, (#doneIDs + #nextIDs) / ID_WIDTH + 2)) do
    table.insert(done[idOf(record)] and leaving or queue, record)
  end

  local holder, finished = claim and Holders.find(holders, claim.id), holders[1] and done[holders[1].id]
  -- With nobody done, the caller must hold already, with this fence.
  if claim and doneIDs == '' and not (holder and holder.fence == claim.fence) then
    return 'lost'
  elseif holder and Claim.trouble(holder, batch.now) then
    return Claim.trouble(holder, batch.now)
  elseif claim and not holder then
    -- The new holder must be first in the queue, and the old one done or gone.
    if holders.foreign or holders[1] and not finished or queue[1] ~= claim.record then
      return 'lost'
    end
    holder, leaving[#leaving + 1] = claim, table.remove(queue, 1)
  end
  Waiters.remove(waiters, unpack(leaving))
  if finished or holder and holder == claim then
    holders[1], holders.changed = holder, true
  end
  if not holder then
    handOver(batch, holders, waiters, finished)
    return 'ok'
  end
  holder.fence = claim.fence
  Claim.confirm(holder, batch.now)

  local first, count = batch.nextFence, 0
  for id in string.gmatch(nextIDs, '%S+') do
    if not queue[count + 1] or idOf(queue[count + 1]) ~= id then
      break
    end
    count = count + 1
    draw(batch)
  end
  if count > 0 then
    Waiters.join(waiters, claim)
  end
  local behind = queue[count + 1] and match(queue[count + 1], '^%S+ %S+ (%S+)')
  return 'ok', first, count, behind and behind ~= batch.session and 1 or 0
end
