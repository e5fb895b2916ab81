-- guard reads the clock, draws a fence, and decides whether this server may
-- grant locks now. It runs first in every script that can grant or renew.
--
-- KEYS[1] is the state key: the last fence, then what has been seen of the
-- server. It keeps facts, not decisions, since clients differ in their settings.
-- ARGV[3] has 21 bytes of what the caller knows and wants (see view.go), its
-- session, the start of the channels, and 15 bytes of voucher.
--
-- It returns:
--   the time in ms;
--   a fence, after which one more for each operation is the caller's too;
--   the rest of the state, for a caller that draws still more;
--   the server's run id, and any new voucher; its number of replicas;
--   whether any of that, or what follows, is news to the caller;
--   why nothing may be granted, if so, and a detail of that;
--   whether holders may put their claims back;
--   for how many ms the next callers may skip the guard, if that is worth saying.
local function guard(granting)
  local FACTS = '>I6c8I6BBBBBI6dI6c8B'
  local VOUCHER = '>I6Bd'
  local LEASE, BRIEF, RECENT = 15000, 3000, 60000
  local FRESH, VOUCHED = 5, 100
  local NO_RUN = '\0\0\0\0\0\0\0\0'
  local ORPHANED, PROMOTED, DEPOSED = 1, 2, 3

  local known, reborn, grace, checks, watchReplicas, cluster, replicated = struct.unpack('>c8BdBBBB', ARGV[3])
  local clock = redis.call('TIME')
  local micros = clock[1] * 1000000 + clock[2]
  local now = (micros - micros % 1000) / 1000

  local version, fence = 1, 0
  local checked, run, started, hadPast, opened, evicts, replicas, failover, pausedUntil, evicted, evictedAt, stream, sentinels =
    0, NO_RUN, 0, 0, 0, 0, 0, 0, 0, 0, 0, NO_RUN, 0
  local state = redis.call('GET', KEYS[1])
  if state then
    if #state ~= 63 or state:byte() ~= 1 then
      return now, 0, '', run, 0, true, 'format'
    end
    version, fence, checked, run, started, hadPast, opened, evicts, replicas, failover, pausedUntil, evicted, evictedAt, stream, sentinels =
      struct.unpack('>BI8' .. FACTS, state)
  end
  local busy = micros - fence < 200000
  fence = fence < micros and micros or fence + 1

  -- No server restarts within 5 ms, so what INFO said stands for that long. But
  -- one that can evict does so at any time.
  local stale = now - checked >= FRESH or now < checked
  local gate, detail, voucher
  if stale and cluster == 1 and evicts == 0 and known == run then
    -- Each slot has its own state, and would ask INFO on nearly every call. So the
    -- caller passes on what another slot has just seen of this node. That stands
    -- for longer, since a restarted Cluster node serves nothing for 2 s.
    local seen, online, evictions = struct.unpack(VOUCHER, ARGV[3], #ARGV[3] - 14)
    if now >= seen and now - seen < VOUCHED and online == replicas and evictions == evicted then
      stale, checked = false, math.max(checked, seen)
    end
  end
  if checks == 1 and (stale or evicts == 1 and granting) then
    local function info(section)
      local text = redis.pcall('INFO', section)
      return type(text) == 'string' and text or ''
    end
    local function field(text, name)
      local _, last = text:find(name, 1, true)
      return last and text:match('^[^\r]*', last + 1)
    end

    local evictions = tonumber(field(info('stats'), '\nevicted_keys:'))
    local suspect = evictions and evictions > evicted
    if stale and evictions then
      local server, memory, replication = info('server'), info('memory'), info('replication')
      local id = field(server, '\nrun_id:')
      local uptime = tonumber(field(server, '\nuptime_in_seconds:'))
      local limit = tonumber(field(memory, '\nmaxmemory:'))
      local policy = field(memory, '\nmaxmemory_policy:')
      local _, online = replication:gsub('state=online', '')
      if not (id and uptime and limit and policy) then
        return now, 0, '', run, 0, true, 'info'
      end
      id = id:sub(1, 8)
      evicts = limit > 0 and policy ~= 'noeviction' and 1 or 0

      -- How long a change of replicas stops the grants. After a quiet time it
      -- may be old news, which in a Cluster each slot would hear in turn.
      local pause = now - checked < RECENT and LEASE or cluster == 0 and BRIEF or 0
      if id ~= run or cluster == 1 and now - checked > LEASE then
        -- The count does not say when. A server that has room has stopped, but
        -- one that evicts any key may have taken this one.
        suspect = evicts == 1 and evictions > (id == run and evicted or 0) and
          (tonumber(field(memory, '\nused_memory:')) > 0.9 * limit or not state and policy:find('^allkeys'))
      end
      if id ~= run then
        started = math.min(now, (clock[1] - uptime + 1) * 1000)
        hadPast, opened, failover, sentinels = run ~= NO_RUN and 1 or 0, 0, 0, 0
        -- A slot also changes servers when it is moved, which loses nothing. Only
        -- a promoted replica continues the former server's replication stream.
        local promoted = cluster == 0 or (field(replication, '\nmaster_replid2:') or ''):sub(1, 8) == stream
        if promoted and replicas > 1 then
          -- Another replica may be the one that acknowledged the last grants.
          failover, pausedUntil = PROMOTED, now + pause
        elseif promoted and cluster == 1 and online == 0 then
          -- The former primary may have gone on renewing without this replica,
          -- until it found itself in a minority. Under Sentinel it never finds
          -- that out, so no pause would be long enough.
          failover, pausedUntil = ORPHANED, now + pause
        end
      elseif online == 0 and replicas > 0 and (failover ~= PROMOTED or now >= pausedUntil) then
        failover, pausedUntil = ORPHANED, now + pause
      elseif online > 0 and failover ~= PROMOTED then
        failover = 0
      end
      if cluster == 0 and (online > 0 or sentinels > 0) then
        -- A replica that merely dies leaves the sentinels connected. If most of
        -- them have gone too, they may have promoted it.
        local watching = redis.pcall('PUBSUB', 'NUMSUB', '__sentinel__:hello')[2] or 0
        sentinels = math.min(math.max(sentinels, watching), 255)
        if online == 0 and 2 * watching < sentinels then
          failover, pausedUntil = DEPOSED, now + LEASE
        elseif failover == DEPOSED then
          failover = ORPHANED
        end
      end
      run, replicas, checked = id, math.min(online, 255), now
      voucher = cluster == 1 and evicts == 0 and struct.pack(VOUCHER, now, replicas, evictions)
      stream = field(replication, '\nmaster_replid:') or NO_RUN
    elseif not evictions then
      return now, 0, '', run, 0, true, 'info'
    end
    evicted, evictedAt = evictions, suspect and now or evictedAt
  end

  local restoring = false
  if checks == 1 then
    if known ~= run and known ~= NO_RUN or reborn == 1 then
      hadPast = 1
    end
    local opens = started + (hadPast == 0 and grace > BRIEF and BRIEF or grace)
    if now < opens and grace > 0 then
      gate, detail, restoring = 'restart', opens - now, opened == 0
    end
    if failover ~= 0 and watchReplicas == 1 and now < pausedUntil and pausedUntil > (gate and opens or 0) then
      gate, detail = failover == PROMOTED and 'promoted' or 'orphaned', pausedUntil - now
      restoring = restoring or failover == PROMOTED and opened == 0
    end
    if now - evictedAt < LEASE then
      gate, detail = 'evicting', redis.call('INFO', 'memory'):match('maxmemory_policy:([%w-]+)')
    end
  end
  if granting and not gate then
    opened = 1
  end

  local facts = struct.pack(FACTS, checked, run, started, hadPast, opened, evicts, replicas, failover, pausedUntil, evicted, evictedAt, stream, sentinels)
  state = struct.pack('>BI8', version, fence + #ARGV[1]) .. facts
  local refused = redis.pcall('SET', KEYS[1], state).err
  if refused then
    if not refused:find('OOM', 1, true) then
      error({err = refused})
    end
    -- Memory is full. Redis lets a script go on once it has written anything,
    -- and releases and renewals must go on.
    redis.call('DEL', KEYS[1])
    redis.call('SET', KEYS[1], state)
    if gate ~= 'evicting' then
      gate, detail = 'full', nil
    end
  end
  if failover == DEPOSED and watchReplicas == 1 and checks == 1 then
    gate, detail = 'deposed', LEASE
  end
  local news = gate or voucher or (replicas > 0) ~= (replicated == 1) or run ~= known
  local calmFor = busy and not news and checks == 1 and evicts == 0 and checked + (cluster == 1 and VOUCHED or FRESH) - now
  return now, fence, facts, voucher and run .. voucher or run, replicas, news, gate, detail, restoring, calmFor
end
