-- Applies one verb to n claims, in the layout that it is given. It makes no decision about
-- the server: the caller's guard has done that, and says what is allowed.
--
-- KEYS: the fence counter, n lock keys, and then n of each other key that the layout needs.
-- ARGV: the header below, which fast paths to try (see main.lua), and n requests. A request is a
-- claim's record, then perhaps its fence, and for a renewal two times in ms: how long the
-- claim must live, and how long its holder still counts on it. Tabs separate them.
--
-- The reply has an outcome for each claim, {code, ...}, and then the notifications for the
-- caller's own session. A fast path may have filled in some outcomes already.
local function begin(drawFence)
  local verb, options, maxTerm, session, channels = string.match(ARGV[1], '^(%a+) (%S*) (%d+) (%w+) (.*)$')
  local clock = redis.call('TIME')
  local batch = {
    verb = verb, size = #ARGV - 2, session = session, channels = channels,
    now = clock[1] * 1000 + math.floor(clock[2] / 1000),
    -- A claim may be granted only if neither its life nor its minimum hold is above this.
    maxTerm = maxTerm + 0,
    notifications = {},
  }
  for option in string.gmatch(options, '%a+') do
    batch[option] = true -- op.go has those of the actions, and header in call.go those of the guard
  end
  if verb == 'inspect' then
    return batch
  end
  -- This write also gives the WAIT that may follow something to wait for.
  local micros = clock[1] * 1000000 + clock[2]
  batch.savedFence = drawFence(KEYS[1], micros)
  if not batch.savedFence then
    -- Memory is full. Renewals and releases must go on, and Redis lets a script write
    -- once it has made one write that it allows, such as DEL. So the counter is deleted and put back.
    local counter = redis.call('GET', KEYS[1])
    redis.call('DEL', KEYS[1])
    if counter then
      redis.call('SET', KEYS[1], counter)
    end
    batch.savedFence, batch.full, batch.maxTerm = drawFence(KEYS[1], micros), true, 0
  end
  batch.nextFence = batch.savedFence
  return batch
end

return function(layout, outcomes)
  local batch = begin(layout.drawFence)
  local apply = (batch.verb == 'value' or batch.verb == 'owns') and require('value', layout) or layout.apply
  for i = 1, batch.size do
    if not outcomes[i] then
      outcomes[i] = batch.full and (batch.verb == 'acquire' or batch.verb == 'owns') and {'full'} or {apply(batch, i, ARGV[2 + i])}
    end
  end
  layout.finish(batch)
  if batch.savedFence and batch.nextFence - 1 > batch.savedFence then
    layout.drawFence(KEYS[1], batch.nextFence - 1)
  end
  outcomes[batch.size + 1] = (outcomes[batch.size + 1] or '') .. (batch.notifications[batch.session] or '')
  for session, text in pairs(batch.notifications) do
    if session ~= batch.session then
      redis.pcall('PUBLISH', batch.channels .. session, text) -- it may be denied; waiters poll too
    end
  end
  return outcomes
end
