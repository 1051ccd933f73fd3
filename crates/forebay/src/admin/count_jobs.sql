-- One row for each queue. One statement, so that a job on the move is counted exactly once.
SELECT queue, sum(staged)::bigint AS staged, sum(scheduled)::bigint AS scheduled,
       sum(in_flight)::bigint AS in_flight, sum(dead)::bigint AS dead,
       extract(epoch FROM statement_timestamp() - min(run_at))::float8 AS oldest_age,
       min(xid) AS first_xid,
       (extract(epoch FROM min(scheduled_for)) * 1e6)::bigint AS first_scheduled
FROM (
    SELECT queue::text, count(*) FILTER (WHERE run_at <= (SELECT statement_timestamp())) AS staged,
           count(*) FILTER (WHERE run_at > (SELECT statement_timestamp())) AS scheduled,
           0 AS in_flight, 0 AS dead, min(run_at) AS run_at, min(xid) AS xid,
           NULL::timestamptz AS scheduled_for
    FROM forebay.staged_jobs GROUP BY 1
    UNION ALL
    SELECT queue, 0, count(*), 0, 0, min(run_at), NULL, min(run_at) FROM forebay.scheduled_jobs GROUP BY 1
    UNION ALL
    SELECT queue, 0, 0, count(*), 0, min(run_at), NULL, NULL FROM forebay.in_flight_jobs GROUP BY 1
    UNION ALL
    SELECT queue, 0, 0, 0, count(*), NULL, NULL, NULL FROM forebay.dead_jobs GROUP BY 1
    UNION ALL
    SELECT queue, 0, 0, 0, 0, NULL, NULL, NULL FROM forebay.queues
) AS counts
GROUP BY queue
ORDER BY queue
