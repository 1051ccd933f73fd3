-- The first $8 jobs after the id $7, wherever they are.
SELECT id, state, queue, kind, nullif(tenant, '') AS tenant, attempt, max_attempts,
       forebay.time_text(enqueued_at) AS enqueued_at, forebay.time_text(run_at) AS run_at,
       forebay.preview(payload) AS payload_preview, errors -> -1 ->> 'error' AS last_error
FROM (
    (SELECT id, state, queue, kind, tenant, attempt, max_attempts, enqueued_at, run_at, payload, errors
     FROM forebay.job_rows
     WHERE ($7::bigint IS NULL OR id > $7) AND ($6::text IS NULL OR $6 NOT IN ('completed', 'cancelled')) AND :filter
     ORDER BY id LIMIT $8)
    UNION ALL
    (SELECT id, state, queue, kind, tenant, attempt, max_attempts, enqueued_at, NULL, payload, errors
     FROM (SELECT *, NULL::jsonb AS payload FROM forebay.records WHERE state IS NOT NULL) AS ended
     WHERE ($7 IS NULL OR id > $7) AND ($6 IS NULL OR $6 IN ('completed', 'cancelled')) AND :filter
     ORDER BY id LIMIT $8)
    ORDER BY id LIMIT $8
) AS job
ORDER BY id
