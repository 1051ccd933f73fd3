-- Finds up to $3 queues that have staged jobs and lie between the sorted names $1, and the
-- seconds until a schedule, and the first scheduled job from $2 (Unix microseconds) on, are due.
-- It also finds whether a suspect will be due by the next survey, and whether $2 is in the future.
-- It looks only between the known names, so their deleted rows cost nothing.
WITH RECURSIVE gap (after, before, is_new) AS (
    SELECT after COLLATE "C", before, false FROM unnest($1[:cardinality($1) - 1], $1[2:]) AS known (after, before)
    UNION ALL
    SELECT found.queue, gap.before, true FROM gap, LATERAL (
        SELECT queue FROM forebay.staged_jobs AS job
        WHERE job.queue > gap.after AND job.queue < gap.before ORDER BY job.queue LIMIT 1
    ) AS found
)
SELECT ARRAY(SELECT after FROM gap WHERE is_new LIMIT $3) AS new_queues,
       least((SELECT extract(epoch FROM run_at - clock_timestamp())::float8 FROM forebay.scheduled_jobs
              WHERE run_at >= timestamptz 'epoch' + $2 * interval '1 microsecond' AND NOT forebay.is_suspect(errors)
              ORDER BY run_at LIMIT 1),
             -- A job that is parked for an option which this program knows is due at once.
             (SELECT 0 FROM forebay.scheduled_jobs WHERE forebay.parked_for(run_at, errors) = ANY (:known_options) LIMIT 1)
       ) AS next_due,
       EXISTS (SELECT FROM forebay.scheduled_jobs WHERE forebay.was_lost(errors) AND forebay.is_suspect(errors)
               AND run_at + interval '0' < now() + interval '5 seconds') AS has_suspects,
       timestamptz 'epoch' + $2 * interval '1 microsecond' > now() AS is_floor_ahead,
       (SELECT (extract(epoch FROM min(due_at)) - extract(epoch FROM clock_timestamp()))::float8 FROM forebay.cron_entries) AS next_tick
