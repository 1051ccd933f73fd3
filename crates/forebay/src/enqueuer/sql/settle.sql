-- Completes the in-flight rows in the runs of seqs from $1 to $2, and returns how many.
-- Locked rows stay, and so do those whose entry may have been withdrawn. Safe to repeat.
WITH gone AS (
    DELETE FROM forebay.in_flight_jobs AS job
    USING unnest($1, $2) AS run (first, last)
    WHERE job.seq BETWEEN run.first AND run.last AND (job.recall_at <= now()) IS NOT TRUE
      AND CASE WHEN job.xmax = 0 THEN true ELSE EXISTS (
          SELECT FROM forebay.in_flight_jobs WHERE ctid = job.ctid FOR UPDATE SKIP LOCKED) END
    RETURNING queue,
        CASE WHEN options IS NOT NULL THEN forebay.conclude('completed', id, kind, options, attempt, errors) END AS fate
), counts AS MATERIALIZED (
    SELECT queue, count(*) AS jobs, count(fate) AS concluded FROM gone GROUP BY queue
), counted AS (
    INSERT INTO forebay.completions SELECT queue, jobs FROM counts
)
SELECT coalesce(sum(jobs), 0)::bigint,
       -- No need to wait for the disk: plain rows that a crash brings back are found acknowledged again.
       CASE WHEN sum(concluded) = 0 THEN set_config('synchronous_commit', 'off', true) END
FROM counts
