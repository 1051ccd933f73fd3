-- One row for each queue. One statement, so that a job on the move is counted exactly once.
WITH blocked AS MATERIALIZED (TABLE forebay.blocked_counts)
SELECT queue, sum(staged)::bigint AS staged, sum(scheduled)::bigint AS scheduled,
       sum(in_flight)::bigint AS in_flight, sum(dead)::bigint AS dead, sum(completed)::bigint AS completed,
       extract(epoch FROM statement_timestamp() - min(run_at))::float8 AS oldest_age,
       extract(epoch FROM statement_timestamp() - min(ready_at))::float8 AS unsent_age,
       coalesce(min(blocked.jobs), 0) AS blocked,
       min(xid) FILTER (WHERE NOT laned AND NOT keyed) AS plain_xid,
       min(xid) FILTER (WHERE laned AND NOT keyed) AS laned_xid,
       bool_or(keyed) IS TRUE AS has_keys, bool_or(expired) IS TRUE AS has_expired,
       (extract(epoch FROM min(scheduled_for)) * 1e6)::bigint AS first_scheduled
FROM (
    SELECT queue, count(*) FILTER (WHERE run_at <= (SELECT statement_timestamp())) AS staged,
           count(*) FILTER (WHERE run_at > (SELECT statement_timestamp())) AS scheduled,
           0 AS in_flight, 0 AS dead, 0 AS completed, min(run_at) AS run_at, NULL::timestamptz AS scheduled_for,
           min(xid) AS xid, laned, order_key IS NOT NULL AS keyed,
           bool_or(forebay.deadline(options) <= now()) FILTER (WHERE options IS NOT NULL) AS expired,
           min(run_at) FILTER (WHERE NOT laned OR (queue, tenant) NOT IN (
               SELECT queue, tenant FROM forebay.flow_overrides WHERE (paused OR paused_until > now()) AND tenant <> '')) AS ready_at
    FROM forebay.staged_jobs GROUP BY queue, laned, keyed
    UNION ALL
    SELECT queue, 0, count(*), 0, 0, 0, min(run_at), min(run_at), NULL, NULL, NULL, NULL, min(run_at) FROM forebay.scheduled_jobs GROUP BY 1
    UNION ALL
    SELECT queue, 0, 0, count(*), 0, 0, min(run_at), NULL, NULL, NULL, NULL, NULL, NULL FROM forebay.in_flight_jobs GROUP BY 1
    UNION ALL
    SELECT queue, 0, 0, 0, count(*), 0, NULL, NULL, NULL, NULL, NULL, NULL, NULL FROM forebay.dead_jobs GROUP BY 1
    UNION ALL
    SELECT queue, 0, 0, 0, 0, jobs, NULL, NULL, NULL, NULL, NULL, NULL, NULL FROM forebay.completed_counts
    UNION ALL
    SELECT queue, 0, 0, 0, 0, 0, NULL, NULL, NULL, NULL, NULL, NULL, NULL FROM forebay.queues
    UNION ALL
    SELECT queue, 0, 0, 0, 0, 0, NULL, NULL, NULL, NULL, NULL, NULL, NULL FROM blocked
) AS counts LEFT JOIN blocked USING (queue)
GROUP BY queue
ORDER BY queue
