-- Deletes the in-flight rows in the runs of seqs from $1 to $2. Locked rows stay. Safe to repeat.
DELETE FROM forebay.in_flight_jobs AS job
USING unnest($1, $2) AS run (first, last)
WHERE job.seq BETWEEN run.first AND run.last
  AND CASE WHEN job.xmax = 0 THEN true ELSE EXISTS (
      SELECT FROM forebay.in_flight_jobs WHERE ctid = job.ctid FOR UPDATE SKIP LOCKED) END
  -- No need to wait for the disk: rows that a crash brings back are found acknowledged again.
  AND (SELECT set_config('synchronous_commit', 'off', true)) IS NOT NULL
