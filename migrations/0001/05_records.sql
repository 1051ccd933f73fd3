-- What outlives a job's row: its unique key, its record if it is tracked, and its queue's count.
--
-- Anyone may delete a job's row, so neither a key nor a record is believed without it. `review_at`
-- is when to see whether one is still needed.

CREATE TABLE forebay.unique_keys (
    kind text COLLATE "C",
    key text COLLATE "C",
    job_id bigint NOT NULL,
    debounce boolean NOT NULL,
    -- Set when the job ends, if the key is held for a period after.
    held_until timestamptz,
    review_at timestamptz NOT NULL DEFAULT clock_timestamp() + '1 day',
    PRIMARY KEY (kind, key)
);
CREATE INDEX unique_keys_review ON forebay.unique_keys (review_at);

CREATE TABLE forebay.records (
    id bigint PRIMARY KEY,
    queue text COLLATE "C" NOT NULL,
    kind text COLLATE "C" NOT NULL,
    max_attempts integer NOT NULL,
    priority integer NOT NULL,
    tenant text COLLATE "C" NOT NULL,
    order_key text COLLATE "C",
    enqueued_at timestamptz NOT NULL DEFAULT statement_timestamp(),
    started_at timestamptz,
    -- The seq of the entry that last started.
    started_seq bigint,
    progress jsonb,
    output jsonb,
    -- These four are NULL for as long as the job has a row.
    state text,
    attempt integer,
    errors jsonb,
    ended_at timestamptz,
    review_at timestamptz NOT NULL DEFAULT clock_timestamp() + '1 day'
);
CREATE INDEX records_review ON forebay.records (review_at);

-- Only inserted into, and summed up now and then, so that no two completions wait for each other.
CREATE TABLE forebay.completions (
    queue text COLLATE "C" NOT NULL,
    jobs bigint NOT NULL,
    is_sum boolean NOT NULL DEFAULT false
);

-- What became of the requests to cancel jobs that were in flight.
CREATE TABLE forebay.cancellations (
    id bigint PRIMARY KEY,
    answer text NOT NULL DEFAULT 'requested',
    review_at timestamptz NOT NULL DEFAULT clock_timestamp() + '1 hour'
);
CREATE INDEX cancellations_review ON forebay.cancellations (review_at);

CREATE VIEW forebay.completed_counts AS
SELECT queue, sum(jobs)::bigint AS jobs FROM forebay.completions GROUP BY queue;

CREATE VIEW forebay.jobs AS
SELECT id, queue, kind, state, attempt, max_attempts, payload, headers, run_at, enqueued_at,
       errors -> -1 ->> 'error' AS last_error, coalesce(errors, '[]') AS errors,
       priority, nullif(tenant, '') AS tenant, order_key, options ->> 'unique_key' AS unique_key,
       forebay.deadline(options) AS expires_at
FROM (
    TABLE forebay.job_rows
    UNION ALL
    SELECT id, queue, kind, NULL, NULL, NULL, max_attempts, priority, tenant, order_key, NULL, attempt,
           errors, enqueued_at, state
    FROM forebay.records WHERE state IS NOT NULL
    UNION ALL
    -- Someone deleted its row.
    SELECT id, queue, kind, NULL, NULL, NULL, max_attempts, priority, tenant, order_key, NULL, 0,
           NULL, enqueued_at, 'cancelled'
    FROM forebay.records AS record WHERE state IS NULL
        AND NOT EXISTS (SELECT FROM forebay.job_rows WHERE id = record.id AND options IS NOT NULL)
) AS every_job;

CREATE VIEW forebay.tracked_jobs AS
SELECT record.id, record.queue, record.kind, coalesce(record.state, job.state, 'cancelled') AS state,
       coalesce(record.attempt, job.attempt, 0) AS attempt, record.progress,
       CASE WHEN record.state = 'completed' THEN record.output END AS output,
       coalesce(record.errors, job.errors, '[]') AS errors, record.enqueued_at, record.started_at,
       coalesce(record.ended_at, (SELECT died_at FROM forebay.dead_jobs WHERE id = record.id)) AS ended_at
FROM forebay.records AS record
LEFT JOIN LATERAL (
    SELECT state, attempt, errors FROM forebay.job_rows WHERE id = record.id AND options IS NOT NULL LIMIT 1
) AS job ON true;

-- Internal: to be called in the transaction in which a job with options becomes `completed`,
-- `cancelled` or `dead`. Returns that state.
CREATE FUNCTION forebay.conclude(fate text, job bigint, job_kind text, options jsonb, attempts integer, history jsonb)
RETURNS text LANGUAGE plpgsql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET jit = off
AS $$
DECLARE
    job_key text := options ->> 'unique_key';
    until timestamptz := clock_timestamp() + make_interval(secs => (options -> 'unique_for')::float8);
BEGIN
    IF until IS NOT NULL THEN
        UPDATE forebay.unique_keys SET held_until = until, review_at = until
        WHERE kind = job_kind AND key = job_key AND job_id = job AND held_until IS NULL;
    ELSIF job_key IS NOT NULL THEN
        -- A locked key is being taken over, which a debounced job's may be while it runs.
        DELETE FROM forebay.unique_keys WHERE ctid = (
            SELECT ctid FROM forebay.unique_keys WHERE kind = job_kind AND key = job_key AND job_id = job
            FOR UPDATE SKIP LOCKED);
    END IF;
    -- A dead job may yet be retried, and its row speaks for it until then.
    IF options ? 'track_for' AND fate <> 'dead' THEN
        UPDATE forebay.records SET state = fate, attempt = attempts, errors = history, ended_at = clock_timestamp(),
            review_at = clock_timestamp() + make_interval(secs => (options -> 'track_for')::float8)
        WHERE id = job;
    END IF;
    RETURN fate;
END $$;

-- Internal: reviews up to `most` rows of each table above. Returns whether there may be more.
CREATE FUNCTION forebay.prune(most integer) RETURNS boolean LANGUAGE plpgsql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET jit = off
AS $$
DECLARE
    target record;
    reviewed bigint;
    more boolean := false;
BEGIN
    FOR target IN VALUES
        ('forebay.unique_keys', 'job_id', (SELECT min(review_at) FROM forebay.unique_keys)),
        ('forebay.records', 'id', (SELECT min(review_at) FROM forebay.records)),
        ('forebay.cancellations', 'id', (SELECT min(review_at) FROM forebay.cancellations))
    LOOP
        -- Planning the statement is most of what an idle call would cost.
        CONTINUE WHEN (target.column3 <= now()) IS NOT TRUE;
        EXECUTE format($sql$
            WITH due AS MATERIALIZED (
                SELECT ctid, (SELECT true FROM forebay.job_rows AS job
                              WHERE job.id = own.%2$I AND options IS NOT NULL LIMIT 1) AS needed
                FROM %1$s AS own WHERE review_at <= now() ORDER BY review_at LIMIT $1 FOR UPDATE SKIP LOCKED
            ), kept AS (
                UPDATE %1$s SET review_at = now() + '1 day' WHERE ctid = ANY (ARRAY(SELECT ctid FROM due WHERE needed))
            ), gone AS (
                DELETE FROM %1$s WHERE ctid = ANY (ARRAY(SELECT ctid FROM due WHERE needed IS NULL))
            )
            SELECT count(*) FROM due$sql$, target.column1, target.column2)
        INTO reviewed USING most;
        more := more OR reviewed = most;
    END LOOP;

    DELETE FROM forebay.rate_marks
    WHERE ctid = ANY (ARRAY(SELECT ctid FROM forebay.rate_marks WHERE keep_until < now() LIMIT most));

    DELETE FROM forebay.lease_workers WHERE ctid = ANY (ARRAY(
        SELECT ctid FROM forebay.lease_workers WHERE seen_at < now() - interval '1 minute' LIMIT most FOR UPDATE SKIP LOCKED));

    WITH fresh AS (
        DELETE FROM forebay.completions
        WHERE ctid = ANY (ARRAY(SELECT ctid FROM forebay.completions WHERE NOT is_sum LIMIT most * 20))
        RETURNING queue, jobs
    ), old AS (
        DELETE FROM forebay.completions WHERE is_sum AND queue = ANY (ARRAY(SELECT DISTINCT queue FROM fresh))
        RETURNING queue, jobs
    ), sums AS (
        INSERT INTO forebay.completions
        SELECT queue, sum(jobs), true FROM (TABLE fresh UNION ALL TABLE old) AS parts GROUP BY queue
    )
    SELECT count(*) INTO reviewed FROM fresh;
    RETURN more OR reviewed = most * 20;
END $$;

REVOKE EXECUTE ON FUNCTION forebay.conclude, forebay.prune FROM PUBLIC;
