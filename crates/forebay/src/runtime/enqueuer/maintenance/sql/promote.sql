-- Moves due jobs to staging, from time $1 (Unix microseconds) on: at most $2, and about $3 bytes.
-- Locked rows stay, and so do suspects. Up to $2 jobs that an older leader parked, for an option that
-- this one knows, get their own time back, and a later call finds them due.
-- Returns how many went, whether more are due, their queues, and where to start next time.
WITH due AS MATERIALIZED (
    SELECT ctid, run_at, sum(payload_bytes) OVER (ROWS UNBOUNDED PRECEDING) - payload_bytes < $3 AS fits
    FROM (
        SELECT ctid, run_at, payload_bytes FROM forebay.scheduled_jobs
        WHERE run_at BETWEEN timestamptz 'epoch' + $1 * interval '1 microsecond' AND now()
          AND NOT forebay.is_suspect(errors)
        ORDER BY run_at, id LIMIT $2 FOR UPDATE SKIP LOCKED
    ) AS first
), taken AS (
    DELETE FROM forebay.scheduled_jobs WHERE ctid = ANY (ARRAY(SELECT ctid FROM due WHERE fits))
    RETURNING *
), staged AS (
    INSERT INTO forebay.staged_jobs (:job_columns, tenant, run_at, attempt, errors, laned)
    OVERRIDING SYSTEM VALUE
    SELECT :job_columns, tenant, run_at, attempt, errors, forebay.has_lane(priority, tenant)
    FROM taken
), unparked AS (
    UPDATE forebay.scheduled_jobs SET run_at = (errors -> -1 ->> 'run_at')::timestamptz, errors = nullif(errors - -1, '[]')
    WHERE ctid = ANY (ARRAY(
        SELECT ctid FROM forebay.scheduled_jobs WHERE forebay.parked_for(run_at, errors) = ANY (:known_options)
        LIMIT $2 FOR UPDATE SKIP LOCKED))
    RETURNING run_at
), result AS (
    SELECT count(*) = $2 OR coalesce(NOT bool_and(fits), false) AS more, max(run_at) FILTER (WHERE fits) AS last FROM due
)
SELECT (SELECT count(*) FROM taken) AS promoted, more, ARRAY(SELECT DISTINCT queue FROM taken) AS queues,
       (extract(epoch FROM least(CASE WHEN more THEN last END, now() - interval '1 second',
                                 (SELECT min(run_at) FROM unparked))) * 1e6)::bigint AS floor,
       -- No need to wait for the disk: the durable move that follows takes this commit with it.
       set_config('synchronous_commit', 'off', true)
FROM result
