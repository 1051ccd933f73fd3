-- Up to 50,000 staged jobs that pass the filter, and share an order key and a queue with one of the jobs
-- that have the ids :1 or the seqs :2.
SELECT job.id
FROM (SELECT DISTINCT queue, order_key FROM forebay.jobs_at(:1, :2) WHERE order_key IS NOT NULL) AS head, LATERAL (
    SELECT id FROM (SELECT *, 'staged' AS state, NULL::timestamptz AS ended_at FROM forebay.staged_jobs) AS own
    WHERE own.queue = head.queue AND own.order_key = head.order_key AND run_at <= statement_timestamp() AND :filter
    ORDER BY id OFFSET 0
) AS job
LIMIT 50000
