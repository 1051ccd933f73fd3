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
-- Every role that may use the schema checks its version at start-up.
GRANT SELECT ON forebay.migrations TO PUBLIC;

-- Domains, not table constraints: they are checked once, on the way in, and their errors do not
-- quote the row. Each constraint's name is the message that a producer sees.
CREATE DOMAIN forebay.queue_name AS text COLLATE "C"
    CONSTRAINT "queue must be 1 to 64 of A-Z a-z 0-9 _ . : -"
    CHECK (octet_length(VALUE) BETWEEN 1 AND 64 AND VALUE !~ '[^A-Za-z0-9_.:-]');
CREATE DOMAIN forebay.job_kind AS text COLLATE "C"
    CONSTRAINT "kind must be 1 to 128 of A-Z a-z 0-9 _ . : / -"
    CHECK (octet_length(VALUE) BETWEEN 1 AND 128 AND VALUE !~ '[^A-Za-z0-9_.:/-]');
CREATE DOMAIN forebay.job_headers AS jsonb
    CONSTRAINT "headers must be a JSON object of at most 16384 bytes"
    CHECK (jsonb_typeof(VALUE) = 'object' AND octet_length(VALUE::text) <= 16384);
CREATE DOMAIN forebay.job_time AS timestamptz
    CONSTRAINT "run_at must be in the years 1970 to 9999"
    CHECK (VALUE >= '1970-01-01 00:00+00' AND VALUE < '10000-01-01 00:00+00');
CREATE DOMAIN forebay.attempt_limit AS integer
    CONSTRAINT "max_attempts must be at least 1" CHECK (VALUE >= 1);

CREATE TABLE forebay.staged_jobs (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    queue forebay.queue_name NOT NULL DEFAULT 'default',
    kind forebay.job_kind NOT NULL,
    payload jsonb NOT NULL DEFAULT '{}',
    headers forebay.job_headers,
    run_at forebay.job_time NOT NULL DEFAULT statement_timestamp(),
    max_attempts forebay.attempt_limit NOT NULL DEFAULT 12,
    -- The rest is internal.
    attempt integer NOT NULL DEFAULT 0,
    errors jsonb,
    enqueued_at timestamptz NOT NULL DEFAULT statement_timestamp(),
    -- The writing transaction. Ids are not in commit order, so the enqueuer's cursor is on this.
    xid bigint NOT NULL DEFAULT pg_current_xact_id()::text::bigint,
    -- Stored, so that a batch is cut to size without reading any payload.
    payload_bytes integer NOT NULL GENERATED ALWAYS AS (octet_length(payload::text)) STORED
) WITH (autovacuum_vacuum_scale_factor = 0.05, autovacuum_vacuum_threshold = 10000);
CREATE INDEX staged_jobs_cursor ON forebay.staged_jobs (queue, xid, id);

CREATE TABLE forebay.scheduled_jobs (
    id bigint PRIMARY KEY,
    queue forebay.queue_name NOT NULL,
    kind forebay.job_kind NOT NULL,
    payload jsonb NOT NULL,
    headers forebay.job_headers,
    run_at forebay.job_time NOT NULL,
    max_attempts forebay.attempt_limit NOT NULL,
    attempt integer NOT NULL,
    errors jsonb,
    enqueued_at timestamptz NOT NULL,
    payload_bytes integer NOT NULL
) WITH (autovacuum_vacuum_scale_factor = 0.05, autovacuum_vacuum_threshold = 10000);
CREATE INDEX scheduled_jobs_due ON forebay.scheduled_jobs (run_at, id);

-- A row's stream entry id is `epoch-seq`. All queues draw on one sequence, so one narrow index,
-- which only ever grows at its right edge, serves them all.
CREATE SEQUENCE forebay.entry_seq;
CREATE TABLE forebay.in_flight_jobs (
    seq bigint PRIMARY KEY,
    epoch bigint NOT NULL,
    LIKE forebay.scheduled_jobs
) WITH (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 10000);

CREATE TABLE forebay.dead_jobs (
    id bigint PRIMARY KEY,
    queue forebay.queue_name NOT NULL,
    kind forebay.job_kind NOT NULL,
    payload jsonb NOT NULL,
    headers forebay.job_headers,
    max_attempts forebay.attempt_limit NOT NULL,
    attempt integer NOT NULL,
    errors jsonb NOT NULL,
    last_error text GENERATED ALWAYS AS (errors -> -1 ->> 'error') STORED,
    enqueued_at timestamptz NOT NULL,
    died_at timestamptz NOT NULL DEFAULT statement_timestamp()
);
CREATE INDEX dead_jobs_by_age ON forebay.dead_jobs (died_at, id);

-- A large payload that does not compress is tried again at every move, and the default method is
-- many times slower at giving up.
DO $$ BEGIN
    ALTER TABLE forebay.staged_jobs ALTER payload SET COMPRESSION lz4;
    ALTER TABLE forebay.scheduled_jobs ALTER payload SET COMPRESSION lz4;
    ALTER TABLE forebay.in_flight_jobs ALTER payload SET COMPRESSION lz4;
    ALTER TABLE forebay.dead_jobs ALTER payload SET COMPRESSION lz4;
EXCEPTION WHEN feature_not_supported THEN NULL; -- This server was built without it.
END $$;

CREATE VIEW forebay.jobs AS
SELECT id, queue::text, kind::text, state, attempt, max_attempts::integer, payload, headers::jsonb,
       run_at::timestamptz, enqueued_at, errors -> -1 ->> 'error' AS last_error,
       coalesce(errors, '[]') AS errors
FROM (
    SELECT id, queue, kind,
           CASE WHEN run_at > statement_timestamp() THEN 'scheduled' ELSE 'staged' END AS state,
           attempt, max_attempts, payload, headers, run_at, enqueued_at, errors
    FROM forebay.staged_jobs
    UNION ALL
    SELECT id, queue, kind, 'scheduled', attempt, max_attempts, payload, headers, run_at, enqueued_at, errors
    FROM forebay.scheduled_jobs
    UNION ALL
    SELECT id, queue, kind, 'in_flight', attempt, max_attempts, payload, headers, run_at, enqueued_at, errors
    FROM forebay.in_flight_jobs
    UNION ALL
    SELECT id, queue, kind, 'dead', attempt, max_attempts, payload, headers, NULL::forebay.job_time, enqueued_at, errors
    FROM forebay.dead_jobs
) AS every_job;

-- Internal: gives new ids to jobs that share one, and returns how many. COPY can set an id, and
-- TRUNCATE can restart the sequence. It reads every job, so it runs only after a collision.
CREATE FUNCTION forebay.separate_twins() RETURNS bigint LANGUAGE plpgsql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp SET enable_seqscan = on SET jit = off
AS $$
DECLARE
    twins bigint[] := ARRAY(SELECT id FROM forebay.jobs GROUP BY id HAVING count(*) > 1);
    place text;
    changed bigint;
    total bigint := 0;
BEGIN
    PERFORM setval('forebay.staged_jobs_id_seq', max(id)) FROM forebay.jobs
    HAVING max(id) > (SELECT last_value FROM forebay.staged_jobs_id_seq) AND max(id) < 2 ^ 62;
    -- The newcomer is the likelier to be in staging, and a dead job keeps its id.
    FOREACH place IN ARRAY ARRAY['forebay.staged_jobs', 'forebay.in_flight_jobs', 'forebay.scheduled_jobs'] LOOP
        EXECUTE format('UPDATE %s SET id = %s WHERE id = ANY ($1)', place,
            CASE place WHEN 'forebay.staged_jobs' THEN 'DEFAULT' ELSE 'nextval($2)' END)
        USING twins, 'forebay.staged_jobs_id_seq'::regclass;
        GET DIAGNOSTICS changed = ROW_COUNT;
        total := total + changed;
        twins := ARRAY(SELECT id FROM forebay.jobs WHERE id = ANY (twins) GROUP BY id HAVING count(*) > 1);
    END LOOP;
    RETURN total;
END $$;

INSERT INTO forebay.migrations (version) VALUES (1);
