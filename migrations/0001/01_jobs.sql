-- Where jobs live. Every unfinished job is exactly one row in one of these tables.

DO $$ BEGIN
    IF current_setting('server_version_num')::integer < 140000 OR current_setting('server_encoding') <> 'UTF8' THEN
        RAISE feature_not_supported USING MESSAGE = format(
            'this is version %s with encoding %s; use version 14 or later and a UTF8 database',
            current_setting('server_version'), current_setting('server_encoding'));
    END IF;
END $$;

CREATE TABLE forebay.migrations (
    version integer PRIMARY KEY,
    applied_at timestamptz NOT NULL DEFAULT now()
);
INSERT INTO forebay.migrations (version) VALUES (1);
-- Every role that may use the schema checks its version at start-up.
GRANT SELECT ON forebay.migrations TO PUBLIC;

-- No constraints check these rows: a trigger does, since it costs a third as much for each
-- statement, and its errors do not quote the row.
CREATE TABLE forebay.staged_jobs (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    queue text COLLATE "C" NOT NULL DEFAULT 'default',
    kind text COLLATE "C" NOT NULL,
    payload jsonb NOT NULL DEFAULT '{}',
    headers jsonb,
    run_at timestamptz NOT NULL DEFAULT statement_timestamp(),
    max_attempts integer NOT NULL DEFAULT 12,
    priority integer NOT NULL DEFAULT 0,
    tenant text COLLATE "C" NOT NULL DEFAULT '',
    order_key text COLLATE "C",
    -- The rest is internal. These are what few jobs have, with times in seconds: `unique_key`,
    -- `unique_for`, `debounce`, `track_for`, `expires_at`, `timeout`, `backoff` and `private`.
    options jsonb,
    attempt integer NOT NULL DEFAULT 0,
    errors jsonb,
    enqueued_at timestamptz NOT NULL DEFAULT statement_timestamp(),
    -- Stored, so that a batch is cut to size without reading any payload.
    payload_bytes integer NOT NULL,
    -- Whether it has a priority or a tenant.
    laned boolean NOT NULL,
    -- The writing transaction. Ids are not in commit order, so the enqueuer's cursors are on this.
    xid bigint NOT NULL
) WITH (autovacuum_vacuum_scale_factor = 0.05, autovacuum_vacuum_threshold = 10000);
CREATE INDEX staged_jobs_cursor ON forebay.staged_jobs (queue, priority, tenant, xid, id);
CREATE INDEX staged_jobs_arrivals ON forebay.staged_jobs (xid, id) WHERE laned;
CREATE INDEX staged_jobs_order ON forebay.staged_jobs (queue, order_key, id) WHERE order_key IS NOT NULL;

CREATE TABLE forebay.scheduled_jobs (LIKE forebay.staged_jobs, PRIMARY KEY (id))
WITH (autovacuum_vacuum_scale_factor = 0.05, autovacuum_vacuum_threshold = 10000);
ALTER TABLE forebay.scheduled_jobs DROP laned, DROP xid;
CREATE INDEX scheduled_jobs_due ON forebay.scheduled_jobs (run_at, id);
CREATE INDEX scheduled_jobs_order ON forebay.scheduled_jobs (queue, order_key, id) WHERE order_key IS NOT NULL;

-- A row's stream entry id is `epoch-seq`. All queues draw on one sequence, so one narrow index,
-- which only ever grows at its right edge, serves them all.
CREATE SEQUENCE forebay.entry_seq;
CREATE TABLE forebay.in_flight_jobs (
    seq bigint PRIMARY KEY,
    epoch bigint NOT NULL,
    LIKE forebay.scheduled_jobs,
    -- From this time on the enqueuer may delete its entry unread, so its absence proves nothing.
    recall_at timestamptz,
    cancelled boolean NOT NULL DEFAULT false
) WITH (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 10000);
-- Only these are looked up often. For the rest, reading a window's worth is cheaper than an index.
CREATE INDEX in_flight_jobs_id ON forebay.in_flight_jobs (id) WHERE options IS NOT NULL;
-- On an expression, so that no statistics can make the primary key look as good.
CREATE INDEX in_flight_jobs_recalls ON forebay.in_flight_jobs ((seq + 0)) WHERE recall_at IS NOT NULL;

-- Internal: an error with # for its numbers and ids: UUIDs, mail addresses, and words that have a digit.
CREATE FUNCTION forebay.error_pattern(error text) RETURNS text LANGUAGE sql IMMUTABLE PARALLEL SAFE AS $$
    SELECT regexp_replace(error COLLATE "C",
        '[0-9A-Fa-f]{8}(?:-[0-9A-Fa-f]{4}){3}-[0-9A-Fa-f]{12}'
        '|[A-Za-z0-9_.+-]+@[A-Za-z0-9.-]+'
        '|-?[A-Za-z_]*[0-9][A-Za-z0-9_]*(?:[.:,-][A-Za-z_]*[0-9][A-Za-z0-9_]*)*', '#', 'g')
$$;

CREATE TABLE forebay.dead_jobs (
    LIKE forebay.scheduled_jobs,
    last_error text GENERATED ALWAYS AS (errors -> -1 ->> 'error') STORED,
    died_at timestamptz NOT NULL DEFAULT statement_timestamp(),
    -- Names a kind together with the pattern of its last error. Stored, since the pattern takes far
    -- longer to find than the row takes to read.
    error_group text COLLATE "C" GENERATED ALWAYS AS (
        right('00000000000' || to_hex(hashtextextended(
            kind || ' ' || coalesce(forebay.error_pattern(errors -> -1 ->> 'error'), ''), 0)), 12)
    ) STORED,
    PRIMARY KEY (id)
);
-- People read this table, so no tenant is NULL here, as in the views.
ALTER TABLE forebay.dead_jobs ALTER tenant DROP NOT NULL;
CREATE INDEX dead_jobs_by_queue ON forebay.dead_jobs (queue, id);
CREATE INDEX dead_jobs_by_kind ON forebay.dead_jobs (kind, id);
CREATE INDEX dead_jobs_by_group ON forebay.dead_jobs (error_group, id);
CREATE INDEX dead_jobs_by_age ON forebay.dead_jobs (died_at, id);
CREATE INDEX dead_jobs_order ON forebay.dead_jobs (queue, order_key, id) WHERE order_key IS NOT NULL;

-- A large payload that does not compress is tried again at every move, and the default method is
-- many times slower at giving up.
DO $$ BEGIN
    ALTER TABLE forebay.staged_jobs ALTER payload SET COMPRESSION lz4;
    ALTER TABLE forebay.scheduled_jobs ALTER payload SET COMPRESSION lz4;
    ALTER TABLE forebay.in_flight_jobs ALTER payload SET COMPRESSION lz4;
    ALTER TABLE forebay.dead_jobs ALTER payload SET COMPRESSION lz4;
EXCEPTION WHEN feature_not_supported THEN NULL; -- This server was built without it.
END $$;

-- No plan needs these statistics, and sorting payloads would be most of each ANALYZE of these busy tables.
ALTER TABLE forebay.staged_jobs ALTER payload SET STATISTICS 0, ALTER headers SET STATISTICS 0;
ALTER TABLE forebay.scheduled_jobs ALTER payload SET STATISTICS 0, ALTER headers SET STATISTICS 0;
ALTER TABLE forebay.in_flight_jobs ALTER payload SET STATISTICS 0, ALTER headers SET STATISTICS 0;

-- Internal: every row, wherever it is. One snapshot of it cannot miss a job on the move.
CREATE VIEW forebay.job_rows AS
SELECT id, queue, kind, payload, headers, run_at, max_attempts, priority, tenant, order_key, options, attempt,
       errors, enqueued_at, CASE WHEN run_at > statement_timestamp() THEN 'scheduled' ELSE 'staged' END AS state
FROM forebay.staged_jobs
UNION ALL
SELECT id, queue, kind, payload, headers, run_at, max_attempts, priority, tenant, order_key, options, attempt,
       errors, enqueued_at, 'scheduled'
FROM forebay.scheduled_jobs
UNION ALL
SELECT id, queue, kind, payload, headers, run_at, max_attempts, priority, tenant, order_key, options, attempt,
       errors, enqueued_at, 'in_flight'
FROM forebay.in_flight_jobs
UNION ALL
SELECT id, queue, kind, payload, headers, NULL, max_attempts, priority, coalesce(tenant, ''), order_key, options, attempt,
       errors, enqueued_at, 'dead'
FROM forebay.dead_jobs;

-- Internal: gives new ids to jobs that share one, and returns how many. COPY can set an id, and
-- TRUNCATE can restart the sequence. It reads every job, so it runs only after a collision.
CREATE FUNCTION forebay.separate_twins() RETURNS bigint LANGUAGE plpgsql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp SET enable_seqscan = on SET jit = off
AS $$
DECLARE
    twins bigint[] := ARRAY(SELECT id FROM forebay.job_rows GROUP BY id HAVING count(*) > 1);
    place text;
    changed bigint;
    total bigint := 0;
BEGIN
    PERFORM setval('forebay.staged_jobs_id_seq', max(id)) FROM forebay.job_rows
    HAVING max(id) > (SELECT last_value FROM forebay.staged_jobs_id_seq) AND max(id) < 2 ^ 62;
    -- The newcomer is the likelier to be in staging, and a dead job keeps its id.
    FOREACH place IN ARRAY ARRAY['forebay.staged_jobs', 'forebay.in_flight_jobs', 'forebay.scheduled_jobs'] LOOP
        EXECUTE format('UPDATE %s SET id = %s WHERE id = ANY ($1)', place,
            CASE place WHEN 'forebay.staged_jobs' THEN 'DEFAULT' ELSE 'nextval($2)' END)
        USING twins, 'forebay.staged_jobs_id_seq'::regclass;
        GET DIAGNOSTICS changed = ROW_COUNT;
        total := total + changed;
        twins := ARRAY(SELECT id FROM forebay.job_rows WHERE id = ANY (twins) GROUP BY id HAVING count(*) > 1);
    END LOOP;
    RETURN total;
END $$;
