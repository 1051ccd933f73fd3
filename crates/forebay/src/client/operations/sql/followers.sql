-- Up to 50,000 staged jobs that pass the filter, and share an order key and a queue with one of the jobs
-- that have the ids :1 or the seqs :2.
SELECT job.id
FROM (
    SELECT DISTINCT queue, order_key FROM (SELECT * FROM forebay.jobs_at(:1, :2) OFFSET 0) AS job WHERE order_key IS NOT NULL
) AS head (of_queue, key), LATERAL (
    SELECT *, 'staged' AS state, NULL::timestamptz AS ended_at FROM forebay.staged_jobs
    WHERE queue = of_queue AND order_key BETWEEN key AND key ORDER BY order_key, id OFFSET 0
) AS job
WHERE run_at <= statement_timestamp() AND :filter
LIMIT 50000
