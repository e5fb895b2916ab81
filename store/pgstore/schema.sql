-- baton's locks, format version 1. Times are microseconds since 1970 on the server's clock.
CREATE TABLE IF NOT EXISTS {locks} (
  name    bytea PRIMARY KEY,
  counter bigint NOT NULL,   -- the last fence, ticket or version that was drawn for the name
  expires bigint NOT NULL,   -- from then on the queue is empty; not indexed, so that updates stay on their page
  fences  bigint[] NOT NULL, -- of the holders
  queue   bytea NOT NULL     -- a version byte, and then the queue as package driver/queue encodes it
) WITH (fillfactor = 50, autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 1000, autovacuum_vacuum_cost_delay = 0);

CREATE TABLE IF NOT EXISTS {state} (
  id       boolean PRIMARY KEY CHECK (id), -- there is one row
  history  text NOT NULL,                  -- the timeline and this table's oid, which a failover or a restore changes
  changed  bigint NOT NULL,                -- when that was first seen; grants pause after it
  swept    bigint NOT NULL                 -- the highest counter of the rows that have been deleted
);

CREATE TABLE IF NOT EXISTS {values} (
  name    bytea,
  kind    text,
  expires bigint NOT NULL,
  value   bytea NOT NULL, -- as driver.Value encodes it
  PRIMARY KEY (name, kind)
);
CREATE INDEX IF NOT EXISTS {values_index} ON {values} (expires);

-- A promoted server may have lost these tables, so it gets no row here. Its first save then starts a pause.
INSERT INTO {state}
SELECT true, substr(pg_walfile_name(pg_current_wal_lsn()), 1, 8) || '/' || {state_literal}::regclass::oid, 0, 0
WHERE pg_last_wal_replay_lsn() IS NULL OR pg_walfile_name(pg_current_wal_lsn()) LIKE '00000001%'
ON CONFLICT DO NOTHING;

-- Saves each queue whose row still has the expected counter, where zero stands for a free lock.
-- The caller has worked them out for the time "assumed", with numbers from "first" on. Nothing is
-- saved unless that time is at most "slack" ago, and the caller knew of the last change of history.
-- A null queue is only read. "ending" says that a hold ends, which a transaction that has checked it
-- can prevent. Outcomes are 0 (here is the row), 1 (saved) and 2 (prevented).
CREATE OR REPLACE FUNCTION {save}(
  assumed bigint, slack bigint, first bigint, known_change bigint, locking boolean,
  names bytea[], expected bigint[], counters bigint[], expiries bigint[], fence_lists text[], queues bytea[], ending boolean[],
  OUT clock bigint, OUT changed bigint, OUT swept bigint, OUT outcomes bigint[], OUT found_counters bigint[], OUT found_queues bytea[]
) LANGUAGE plpgsql SET enable_seqscan = off SET lock_timeout = '2s' AS $baton$
DECLARE
  state {state};
  valid boolean;
  outcome bigint;
  found_counter bigint;
  found_queue bytea;
  timeline text := substr(pg_walfile_name(pg_current_wal_lsn()), 1, 8);
BEGIN
  clock := extract(epoch FROM clock_timestamp()) * 1000000;
  SELECT * INTO state FROM {state} s WHERE s.id = true AND s.history = timeline || '/' || s.tableoid;
  IF NOT FOUND THEN
    INSERT INTO {state} AS s VALUES (true, timeline || '/' || {state_literal}::regclass::oid, clock, 0)
    ON CONFLICT (id) DO UPDATE SET history = excluded.history, changed = CASE WHEN s.history = excluded.history THEN s.changed ELSE clock END
    RETURNING * INTO state;
  END IF;
  changed := state.changed;
  swept := state.swept;
  valid := assumed BETWEEN clock - slack AND clock AND known_change = changed AND first > swept;

  FOR i IN 1 .. cardinality(names) LOOP
    outcome := 0;
    found_counter := 0;
    found_queue := '';
    IF NOT valid OR queues[i] IS NULL THEN
      NULL;
    ELSIF expected[i] = 0 THEN
      INSERT INTO {locks} AS l VALUES (names[i], counters[i], expiries[i], fence_lists[i]::bigint[], queues[i])
      ON CONFLICT (name) DO UPDATE SET counter = excluded.counter, expires = excluded.expires, fences = excluded.fences, queue = excluded.queue
      WHERE l.expires <= assumed AND l.fences = '{}' AND l.counter < first;
      outcome := FOUND::int;
    ELSIF NOT ending[i] THEN
      UPDATE {locks} SET counter = counters[i], expires = expiries[i], fences = fence_lists[i]::bigint[], queue = queues[i]
      WHERE name = names[i] AND counter = expected[i];
      outcome := FOUND::int;
    ELSE
      -- FOR UPDATE conflicts with Check's FOR KEY SHARE, and makes PostgreSQL treat this as a key update, so that
      -- a Check on an older snapshot fails. A writer is waited for, and then the row is tried once more.
      FOR attempt IN 1 .. 2 LOOP
        UPDATE {locks} SET counter = counters[i], expires = expiries[i], fences = fence_lists[i]::bigint[], queue = queues[i]
        WHERE name = (SELECT name FROM {locks} WHERE name = names[i] AND counter = expected[i] FOR UPDATE SKIP LOCKED);
        outcome := FOUND::int;
        EXIT WHEN FOUND;
        PERFORM FROM {locks} WHERE name = names[i] AND counter = expected[i] FOR NO KEY UPDATE;
        EXIT WHEN NOT FOUND;
        outcome := 2;
      END LOOP;
    END IF;
    IF outcome = 0 AND locking THEN
      SELECT counter, queue INTO found_counter, found_queue FROM {locks} WHERE name = names[i] FOR NO KEY UPDATE;
    ELSIF outcome = 0 THEN
      SELECT counter, queue INTO found_counter, found_queue FROM {locks} WHERE name = names[i];
    END IF;
    outcomes[i] := outcome;
    found_counters[i] := coalesce(found_counter, 0);
    found_queues[i] := coalesce(found_queue, '');
  END LOOP;

  -- A row with a higher counter may have been deleted meanwhile.
  IF valid AND 0 = ANY (expected) THEN
    IF first <= (SELECT s.swept FROM {state} s WHERE s.id = true) THEN
      RAISE serialization_failure;
    END IF;
  END IF;
  -- These last until the commit. A caller that is stopped must not keep its rows locked.
  PERFORM set_config('synchronous_commit', CASE WHEN locking OR 1 = ANY (outcomes) OR known_change <> changed THEN 'on' ELSE 'off' END, true),
    set_config('client_min_messages', 'warning', true), set_config('idle_in_transaction_session_timeout', '1s', true);
END
$baton$;
