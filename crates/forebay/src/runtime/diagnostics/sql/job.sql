-- The job with the id $1, wherever it is, with its record if it is tracked and its entry in the history.
SELECT job.id, job.state, forebay.why_waiting($1) AS waiting, job.queue,
       coalesce((SELECT delivery FROM forebay.queues WHERE queue = job.queue), 'stream') AS delivery,
       job.kind, job.attempt, job.max_attempts, job.priority, job.tenant, job.order_key, job.unique_key,
       coalesce((SELECT workflow FROM forebay.workflow_members WHERE id = $1), (past.options -> 'workflow')::bigint) AS workflow,
       CASE WHEN job.state = 'in_flight' THEN (SELECT bool_or(cancelled) FROM forebay.in_flight_jobs WHERE id = $1 AND options IS NOT NULL)
       END IS TRUE AS cancel_requested, past.handed_off IS TRUE AS handed_off,
       (SELECT move_to FROM forebay.in_flight_jobs WHERE id = $1 AND move_to IS NOT NULL AND NOT cancelled LIMIT 1) AS moving_to,
       coalesce(past.options, (SELECT options FROM forebay.job_rows WHERE id = $1 AND options IS NOT NULL LIMIT 1), '{}') ? 'private' AS private,
       forebay.time_text(job.enqueued_at) AS enqueued_at, forebay.time_text(job.run_at) AS run_at,
       forebay.time_text(job.expires_at) AS expires_at, forebay.time_text(tracked.started_at) AS started_at,
       forebay.time_text(coalesce(past.ended_at, tracked.ended_at, dead.died_at)) AS ended_at,
       forebay.time_text(coalesce(past.died_at, dead.died_at)) AS died_at, extract(epoch FROM dead.died_at)::float8 AS as_of,
       job.payload, job.headers, tracked.id IS NOT NULL AS tracked, tracked.progress, tracked.output,
       ARRAY(SELECT json_build_object('attempt', attempt, 'at', forebay.time_text(at), 'error', error)
             FROM jsonb_to_recordset(job.errors) AS entry (attempt integer, at timestamptz, error text)) AS errors
FROM forebay.jobs AS job LEFT JOIN forebay.tracked_jobs AS tracked ON tracked.id = $1
LEFT JOIN forebay.dead_jobs AS dead ON dead.id = $1 LEFT JOIN forebay.history_entries AS past ON past.id = $1
WHERE job.id = $1
