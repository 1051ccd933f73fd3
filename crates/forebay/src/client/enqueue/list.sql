-- The first $1 jobs that this transaction has enqueued.
SELECT coalesce(json_agg(job), '[]')::text AS answer FROM (
    SELECT queue, kind, payload::text FROM forebay.staged_jobs
    WHERE xid = txid_current_if_assigned() ORDER BY id LIMIT $1
) AS job
