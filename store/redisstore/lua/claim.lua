-- A claim as text, in the forms that record.go describes.
local match = string.match
local Claim = {}

-- parse reads a record, and the numbers that may follow it: a fence and up to three more.
-- It returns nil for other text.
function Claim.parse(text)
  local record, id, session, mode, term, life, minHold, fence, first, second, third =
    match(text, '^(baton1 (%w+) (%w+) (%S+) ([lt])(%d+) (%d+) [^\t]*)\t?(%d*)\t?(%d*)\t?(%d*)\t?(%d?)$')
  return record and {
    record = record, id = id, session = session, mode = mode, fixed = term == 't', life = life + 0, minHold = minHold + 0,
    fence = fence, deadline = 0, notBefore = 0, revoked = false,
  }, tonumber(first), tonumber(second), third
end

-- parseHolder reads a holder's line. The deadline is nil if the line has none.
function Claim.parseHolder(line)
  local holder, deadline, notBefore, revoked = Claim.parse(line)
  if holder and holder.fence ~= '' then
    holder.deadline, holder.notBefore, holder.revoked = deadline, notBefore or 0, revoked == '1'
    return holder
  end
end

function Claim.line(holder)
  return string.format('%s\t%s\t%d\t%d\t%d', holder.record, holder.fence, holder.deadline, holder.notBefore, holder.revoked and 1 or 0)
end

-- change gives the claim another session or mode.
function Claim.change(claim, session, mode)
  claim.record = 'baton1 ' .. claim.id .. ' ' .. session .. ' ' .. mode .. match(claim.record, '^%S+ %S+ %S+ %S+(.*)$')
  claim.session, claim.mode = session, mode
end

-- ending returns when a holder stops being in the way.
function Claim.ending(holder)
  return holder.deadline > holder.notBefore and holder.deadline or holder.notBefore
end

-- trouble says why a holder, which may be nil, cannot go on holding.
function Claim.trouble(holder, now)
  return (not holder or holder.deadline <= now) and 'lost' or holder.revoked and 'revoked' or nil
end

-- confirm gives a holder its full life. Its minimum hold counts from the first time.
function Claim.confirm(holder, now)
  holder.deadline = math.max(holder.deadline, now + holder.life)
  if holder.notBefore == 0 and holder.minHold > 0 then
    holder.notBefore = now + holder.minHold
  end
end

function Claim.mayBeGranted(claim, batch)
  return claim.life <= batch.maxTerm and claim.minHold <= batch.maxTerm
end

-- notify queues a line for the claim's session: its id, or else text.
function Claim.notify(claim, batch, text)
  batch.notifications[claim.session] = (batch.notifications[claim.session] or '') .. (text or claim.id) .. '\n'
end

return Claim
