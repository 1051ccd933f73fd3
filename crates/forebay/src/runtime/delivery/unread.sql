-- The entries of those of the jobs $1 that are still in flight on the attempts $2. `is_unread` is NULL
-- for a stream's entry, of which only Redis can tell.
SELECT job.id, job.queue, job.epoch, job.seq, CASE
    WHEN stream.delivery = 'stream' THEN NULL
    WHEN stream.delivery = 'postgres'
        THEN EXISTS (SELECT FROM forebay.leases WHERE queue = job.queue AND seq = job.seq AND holder IS NULL)
    ELSE true END AS is_unread
FROM forebay.in_flight_jobs AS job LEFT JOIN forebay.streams AS stream USING (queue)
WHERE job.id = ANY ($1) AND job.attempt = ($2::integer[])[array_position($1, job.id)]
