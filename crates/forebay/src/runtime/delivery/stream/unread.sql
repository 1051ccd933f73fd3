-- For each queue in $1, counts the rows in flight that no worker has read, given that its stream has
-- been read up to the epoch in $2 and the seq in $3. Rows of another epoch are yet to be sent again.
SELECT queue::text, count(*) FROM forebay.in_flight_jobs AS job
JOIN unnest($1::text[], $2::bigint[], $3::bigint[]) AS last_read (queue, epoch, seq) USING (queue)
WHERE job.epoch <> last_read.epoch OR job.seq > last_read.seq
GROUP BY queue
