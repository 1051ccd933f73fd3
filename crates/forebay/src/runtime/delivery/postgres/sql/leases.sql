-- The workers of the queue $1 with the jobs that each holds, and a row with no name for those on offer.
-- A job that is being recalled counts as on offer while its row is still in flight.
-- A worker that holds none counts for the time $2 after it was seen.
SELECT name, coalesce(jobs, 0) AS jobs,
       extract(epoch FROM now() - greatest(seen_at, until - (SELECT lease FROM forebay.queues WHERE queue = $1)))::float8 AS idle
FROM (
    SELECT nullif(holder, '') AS name, count(*) AS jobs, max(until) AS until FROM forebay.leases AS lease
    WHERE queue = $1 AND (holder IS DISTINCT FROM '' OR (SELECT true FROM forebay.in_flight_jobs WHERE seq = lease.seq))
    GROUP BY 1
) AS held
FULL JOIN (
    SELECT name, seen_at FROM forebay.lease_workers WHERE $1 = ANY (queues) AND seen_at > now() - $2
) AS seen USING (name)
ORDER BY name
