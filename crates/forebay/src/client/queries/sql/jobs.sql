-- The first $11 jobs after the id $10, wherever they are. Each table gives its own first page.
-- Staged jobs are read in the order of their ids, but for a short queue's, which could be anywhere.
-- So is the history, unless the queue and the times leave little of it, or there is a time to start from.
WITH head AS MATERIALIZED (
    SELECT CASE WHEN count(*) < 10000 AND $1::text IS NOT NULL THEN coalesce(array_agg(id), '{}') END AS short_queue
    FROM (SELECT id FROM forebay.staged_jobs WHERE queue = $1 ORDER BY priority, tenant, xid, id LIMIT 10000) AS first
), staged AS NOT MATERIALIZED (
    SELECT *, CASE WHEN run_at > now() THEN 'scheduled' ELSE 'staged' END AS state, NULL::timestamptz AS ended_at
    FROM forebay.staged_jobs WHERE $6::text IS NULL OR $6 IN ('staged', 'scheduled')
), history_span AS NOT MATERIALIZED (
    SELECT entry.* FROM forebay.queue_overrides AS chosen, LATERAL (
        SELECT *, CASE WHEN is_completed THEN 'completed' ELSE 'cancelled' END AS state FROM forebay.history_entries
        WHERE queue = chosen.queue AND ended_at >= coalesce(to_timestamp($8::float8), '-infinity')
          AND ended_at < coalesce(to_timestamp($9::float8), 'infinity') OFFSET 0
    ) AS entry
    WHERE keep_history IS NOT NULL AND ($1 IS NULL OR chosen.queue = $1) AND ($6 IS NULL OR $6 IN ('completed', 'cancelled'))
), by_span AS MATERIALIZED (
    SELECT CASE WHEN $8 IS NOT NULL THEN true WHEN $1 IS NULL AND $9 IS NULL THEN false
                ELSE (SELECT count(*) < 10000 FROM (SELECT FROM history_span LIMIT 10000) AS first) END
)
SELECT id, state, queue, kind, nullif(tenant, '') AS tenant, attempt,
       forebay.allowed_attempts(kind, max_attempts, options) AS max_attempts,
       forebay.time_text(enqueued_at) AS enqueued_at, forebay.time_text(run_at) AS run_at,
       forebay.time_text(ended_at) AS ended_at, cancel_requested,
       forebay.preview(forebay.payload_of(payload, options)) AS payload_preview, errors -> -1 ->> 'error' AS last_error
FROM (
    (SELECT id, state, queue, kind, tenant, attempt, max_attempts, options, enqueued_at, run_at, ended_at, payload, errors, false AS cancel_requested
     FROM staged
     WHERE (TABLE head) IS NULL AND ($10::bigint IS NULL OR id > $10) AND :filter ORDER BY id LIMIT $11)
    UNION ALL
    (SELECT id, state, queue, kind, tenant, attempt, max_attempts, options, enqueued_at, run_at, ended_at, payload, errors, false
     FROM unnest((TABLE head)) AS wanted, LATERAL (SELECT * FROM staged WHERE id = wanted LIMIT 1) AS job
     WHERE ($10::bigint IS NULL OR id > $10) AND :filter ORDER BY id LIMIT $11)
    UNION ALL
    (SELECT id, state, queue, kind, tenant, attempt, max_attempts, options, enqueued_at, run_at, ended_at, payload, errors, false
     FROM (SELECT *, 'scheduled' AS state, NULL::timestamptz AS ended_at FROM forebay.scheduled_jobs) AS job
     WHERE ($10::bigint IS NULL OR id > $10) AND :filter ORDER BY id LIMIT $11)
    UNION ALL
    (SELECT id, state, queue, kind, tenant, attempt, max_attempts, options, enqueued_at, run_at, ended_at, payload, errors, false
     FROM (SELECT *, 'blocked' AS state, NULL::timestamptz AS ended_at FROM forebay.blocked_jobs) AS job
     WHERE ($10::bigint IS NULL OR id > $10) AND :filter ORDER BY id LIMIT $11)
    UNION ALL
    (SELECT id, state, queue, kind, tenant, attempt, max_attempts, options, enqueued_at, run_at, ended_at, payload, errors, cancelled
     FROM (SELECT *, 'in_flight' AS state, NULL::timestamptz AS ended_at FROM forebay.in_flight_jobs) AS job
     WHERE ($10::bigint IS NULL OR id > $10) AND :filter ORDER BY id LIMIT $11)
    UNION ALL
    (SELECT id, state, queue, kind, tenant, attempt, max_attempts, options, enqueued_at, NULL, ended_at, payload, errors, false
     FROM (SELECT *, 'dead' AS state, died_at AS ended_at FROM forebay.dead_jobs) AS job
     WHERE ($10::bigint IS NULL OR id > $10) AND :filter ORDER BY id LIMIT $11)
    UNION ALL
    (SELECT id, state, queue, kind, tenant, attempt, max_attempts, options, enqueued_at, NULL, ended_at, payload, errors, false
     FROM history_span
     WHERE (TABLE by_span) AND ($10::bigint IS NULL OR id > $10) AND :filter ORDER BY id LIMIT $11)
    UNION ALL
    (SELECT id, state, queue, kind, tenant, attempt, max_attempts, options, enqueued_at, NULL, ended_at, payload, errors, false
     FROM (SELECT *, 'completed' AS state FROM forebay.history_entries WHERE is_completed) AS job
     WHERE NOT (TABLE by_span) AND ($10::bigint IS NULL OR id > $10) AND :filter ORDER BY id LIMIT $11)
    UNION ALL
    (SELECT id, state, queue, kind, tenant, attempt, max_attempts, options, enqueued_at, NULL, ended_at, payload, errors, false
     FROM (SELECT *, 'cancelled' AS state FROM forebay.history_entries WHERE NOT is_completed) AS job
     WHERE NOT (TABLE by_span) AND ($10::bigint IS NULL OR id > $10) AND :filter ORDER BY id LIMIT $11)
    UNION ALL
    (SELECT id, state, queue, kind, tenant, attempt, max_attempts, options, enqueued_at, NULL, ended_at, payload, errors, false
     FROM (SELECT *, NULL::jsonb AS options FROM forebay.records WHERE state IS NOT NULL) AS job
     WHERE ($6 IS NULL OR $6 IN ('completed', 'cancelled')) AND NOT EXISTS (SELECT FROM forebay.history_entries WHERE id = job.id OFFSET 0)
       AND ($10::bigint IS NULL OR id > $10) AND :filter ORDER BY id LIMIT $11)
    ORDER BY id LIMIT $11
) AS job
ORDER BY id
