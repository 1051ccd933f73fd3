-- The first $9 jobs after the id $8, wherever they are. Each table gives its own first page.
-- Staged jobs are read in the order of their ids, but for a short queue's, which could be anywhere.
WITH head AS MATERIALIZED (
    SELECT CASE WHEN count(*) < 10000 AND $1::text IS NOT NULL THEN coalesce(array_agg(id), '{}') END AS short_queue
    FROM (SELECT id FROM forebay.staged_jobs WHERE queue = $1 ORDER BY priority, tenant, xid, id LIMIT 10000) AS first
), staged AS NOT MATERIALIZED (
    SELECT *, CASE WHEN run_at > now() THEN 'scheduled' ELSE 'staged' END AS state FROM forebay.staged_jobs
    WHERE $6::text IS NULL OR $6 IN ('staged', 'scheduled')
)
SELECT id, state, queue, kind, nullif(tenant, '') AS tenant, attempt,
       forebay.allowed_attempts(kind, max_attempts, options) AS max_attempts,
       forebay.time_text(enqueued_at) AS enqueued_at, forebay.time_text(run_at) AS run_at,
       forebay.preview(payload) AS payload_preview, errors -> -1 ->> 'error' AS last_error
FROM (
    (SELECT id, state, queue, kind, tenant, attempt, max_attempts, options, enqueued_at, run_at, payload, errors
     FROM staged
     WHERE (TABLE head) IS NULL AND ($8::bigint IS NULL OR id > $8) AND :filter ORDER BY id LIMIT $9)
    UNION ALL
    (SELECT id, state, queue, kind, tenant, attempt, max_attempts, options, enqueued_at, run_at, payload, errors
     FROM unnest((TABLE head)) AS wanted, LATERAL (SELECT * FROM staged WHERE id = wanted LIMIT 1) AS job
     WHERE ($8 IS NULL OR id > $8) AND :filter ORDER BY id LIMIT $9)
    UNION ALL
    (SELECT id, state, queue, kind, tenant, attempt, max_attempts, options, enqueued_at, run_at, payload, errors
     FROM (SELECT *, 'scheduled' AS state FROM forebay.scheduled_jobs) AS job
     WHERE ($8 IS NULL OR id > $8) AND :filter ORDER BY id LIMIT $9)
    UNION ALL
    (SELECT id, state, queue, kind, tenant, attempt, max_attempts, options, enqueued_at, run_at, payload, errors
     FROM (SELECT *, 'blocked' AS state FROM forebay.blocked_jobs) AS job
     WHERE ($8 IS NULL OR id > $8) AND :filter ORDER BY id LIMIT $9)
    UNION ALL
    (SELECT id, state, queue, kind, tenant, attempt, max_attempts, options, enqueued_at, run_at, payload, errors
     FROM (SELECT *, 'in_flight' AS state FROM forebay.in_flight_jobs) AS job
     WHERE ($8 IS NULL OR id > $8) AND :filter ORDER BY id LIMIT $9)
    UNION ALL
    (SELECT id, state, queue, kind, tenant, attempt, max_attempts, options, enqueued_at, NULL, payload, errors
     FROM (SELECT *, 'dead' AS state FROM forebay.dead_jobs) AS job
     WHERE ($8 IS NULL OR id > $8) AND :filter ORDER BY id LIMIT $9)
    UNION ALL
    (SELECT id, state, queue, kind, tenant, attempt, max_attempts, options, enqueued_at, NULL, payload, errors
     FROM (SELECT *, NULL::jsonb AS payload, NULL::jsonb AS options FROM forebay.records WHERE state IS NOT NULL) AS job
     WHERE ($8 IS NULL OR id > $8) AND ($6 IS NULL OR $6 IN ('completed', 'cancelled')) AND :filter ORDER BY id LIMIT $9)
    ORDER BY id LIMIT $9
) AS job
ORDER BY id
