-- baton's locks, format version 1. Times are microseconds since 1970 on the server's clock.
CREATE TABLE IF NOT EXISTS "public"."stored" (
  name    bytea PRIMARY KEY,
  counter bigint NOT NULL,   -- the last fence, ticket or version that was drawn for the name
  expires bigint NOT NULL,   -- from then on the queue is empty; not indexed, so that updates stay on their page
  fences  bigint[] NOT NULL, -- of the holders
  queue   bytea NOT NULL     -- a version byte, and then the queue as package driver/queue encodes it
) WITH (fillfactor = 50, autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 1000, autovacuum_vacuum_cost_delay = 0);

CREATE TABLE IF NOT EXISTS "public"."stored_state" (
  id       boolean PRIMARY KEY CHECK (id), -- there is one row
  history  text NOT NULL,                  -- the timeline and this table's oid, which a failover or a restore changes
  changed  bigint NOT NULL,                -- when that was first seen; grants pause after it
  swept    bigint NOT NULL                 -- the highest counter of the rows that have been deleted
);

CREATE TABLE IF NOT EXISTS "public"."stored_values" (
  name    bytea,
  kind    text,
  expires bigint NOT NULL,
  value   bytea NOT NULL, -- as driver.Value encodes it
  PRIMARY KEY (name, kind)
);
CREATE INDEX IF NOT EXISTS "stored_expiry" ON "public"."stored_values" (expires);

-- A server that has been promoted may have missed these very tables.
INSERT INTO "public"."stored_state"
SELECT true, substr(pg_walfile_name(pg_current_wal_lsn()), 1, 8) || '/' || '"public"."stored_state"'::regclass::oid, 0, 0
WHERE pg_last_wal_replay_lsn() IS NULL OR pg_walfile_name(pg_current_wal_lsn()) LIKE '00000001%'
ON CONFLICT DO NOTHING;

INSERT INTO stored VALUES ('report', 8, 7258118400000000, '{7}', '\x010c7265706f727402344141414141414141414141414141414141414141414141414141027308686f7374540e6e696768746c790000008080c58bc6d10102000e008080e8b9a389bef6318080d09bd98e82bac901ffffffffffffffffff01000000');
