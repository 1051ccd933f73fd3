-- One row for each queue. $1 to $4 are the percentages to read of the staged, scheduled, dead and
-- blocked rows. A sample would miss a small queue beside a huge one, so wherever an index allows it,
-- each queue's first rows are counted too. If those are all that it has, its count is exact.
WITH RECURSIVE staged_names (queue) AS (
    SELECT min(queue) FROM forebay.staged_jobs
    UNION ALL
    SELECT (SELECT min(queue) FROM forebay.staged_jobs WHERE queue > last.queue) FROM staged_names AS last WHERE queue IS NOT NULL
), dead_names (queue) AS (
    SELECT min(queue) FROM forebay.dead_jobs
    UNION ALL
    SELECT (SELECT min(queue) FROM forebay.dead_jobs WHERE queue > last.queue) FROM dead_names AS last WHERE queue IS NOT NULL
), staged AS MATERIALIZED (
    SELECT queue, count(*) FILTER (WHERE run_at <= now()) * 100 / $1 AS due,
           count(*) FILTER (WHERE run_at > now()) * 100 / $1 AS later, min(run_at) AS run_at
    FROM forebay.staged_jobs TABLESAMPLE SYSTEM ($1::float8) REPEATABLE (0) GROUP BY queue
), scheduled AS MATERIALIZED (
    SELECT queue, count(*) * 100 / $2 AS jobs, count(*) FILTER (WHERE attempt > 0) * 100 / $2 AS retrying, min(run_at) AS run_at
    FROM forebay.scheduled_jobs TABLESAMPLE SYSTEM ($2::float8) REPEATABLE (0) GROUP BY queue
), dead AS MATERIALIZED (
    SELECT queue, count(*) * 100 / $3 AS jobs
    FROM forebay.dead_jobs TABLESAMPLE SYSTEM ($3::float8) REPEATABLE (0) GROUP BY queue
), blocked AS MATERIALIZED (
    SELECT queue, count(*) * 100 / $4 AS jobs
    FROM forebay.blocked_jobs TABLESAMPLE SYSTEM ($4::float8) REPEATABLE (0) WHERE dependencies > 0 GROUP BY queue
), in_flight AS MATERIALIZED (
    -- Whole, since the windows bound it. A sample of all is how to ask for a plain scan here.
    SELECT queue, count(*) AS jobs, min(run_at) AS run_at FROM forebay.in_flight_jobs TABLESAMPLE SYSTEM (100) GROUP BY queue
), names AS MATERIALIZED (
    SELECT queue, greatest(least(10000, 200000 / count(*) OVER ()), 100) AS most FROM (
        TABLE staged_names UNION TABLE dead_names UNION SELECT queue FROM scheduled UNION SELECT queue FROM in_flight
        UNION SELECT queue FROM blocked UNION SELECT queue FROM forebay.queues UNION SELECT queue FROM forebay.completed_counts
    ) AS every WHERE queue IS NOT NULL
)
SELECT queue AS name,
       (CASE WHEN head.is_all THEN head.due ELSE greatest(staged.due, head.due) END)::bigint AS staged,
       (CASE WHEN head.is_all THEN head.later ELSE greatest(staged.later, head.later) END
            + coalesce(scheduled.jobs, 0))::bigint AS scheduled,
       coalesce(scheduled.retrying, 0)::bigint AS retrying, coalesce(blocked.jobs, 0)::bigint AS blocked,
       coalesce(in_flight.jobs, 0) AS in_flight,
       (CASE WHEN dead_head.is_all THEN dead_head.jobs ELSE greatest(dead.jobs, dead_head.jobs) END)::bigint AS dead,
       coalesce(completed.jobs, 0) AS completed,
       array_remove(ARRAY[CASE WHEN $1 < 100 AND NOT head.is_all THEN 'staged' END,
                          CASE WHEN $2 < 100 OR ($1 < 100 AND NOT head.is_all AND staged.later + head.later > 0) THEN 'scheduled' END,
                          CASE WHEN $4 < 100 AND blocked.jobs > 0 THEN 'blocked' END,
                          CASE WHEN $3 < 100 AND NOT dead_head.is_all THEN 'dead' END], NULL) AS approximate,
       (SELECT extract(epoch FROM now()) - extract(epoch FROM greatest(first, 'epoch'))
        FROM least(head.run_at, staged.run_at, scheduled.run_at, in_flight.run_at) AS first
        WHERE first <= now()) AS oldest_age_seconds,
       coalesce(settings.delivery, 'stream') AS delivery, coalesce(settings.window_jobs, 20000) AS window,
       coalesce(extract(epoch FROM settings.lease), 30) AS lease_seconds,
       (SELECT obstacle FROM forebay.streams WHERE streams.queue = names.queue) AS obstacle,
       rules.paused IS TRUE AS paused, coalesce(rules.paused_tenants, 0) AS paused_tenants
FROM names
LEFT JOIN staged USING (queue) LEFT JOIN scheduled USING (queue) LEFT JOIN dead USING (queue)
LEFT JOIN blocked USING (queue) LEFT JOIN in_flight USING (queue)
LEFT JOIN forebay.queues AS settings USING (queue)
LEFT JOIN forebay.completed_counts AS completed USING (queue)
LEFT JOIN (
    SELECT queue, bool_or(tenant = '') AS paused, count(*) FILTER (WHERE tenant <> '') AS paused_tenants
    FROM forebay.flow_overrides WHERE paused OR paused_until > now() GROUP BY queue
) AS rules USING (queue),
LATERAL (
    SELECT count(*) FILTER (WHERE run_at <= now()) AS due, count(*) FILTER (WHERE run_at > now()) AS later,
           min(run_at) AS run_at, $1 < 100 AND count(*) < most AS is_all
    FROM (SELECT run_at FROM forebay.staged_jobs WHERE queue = names.queue AND $1 < 100
          ORDER BY priority, tenant, xid, id LIMIT most) AS first
) AS head,
LATERAL (
    SELECT count(*) AS jobs, $3 < 100 AND count(*) < most AS is_all
    FROM (SELECT FROM forebay.dead_jobs WHERE queue = names.queue AND $3 < 100 LIMIT most) AS first
) AS dead_head
ORDER BY queue
