-- Follows read_jobs.sql, when some job has a unique key or is tracked. Returns each job's id and
-- whether it was a duplicate. A duplicate gets the id of the job that holds its key.
SELECT json_build_object('ids', array_agg(staged.id), 'duplicates', array_agg(staged.duplicate))::text AS answer
FROM job, forebay.stage(queue, kind, payload, headers, run_at, max_attempts, priority, tenant, order_key, options) AS staged
