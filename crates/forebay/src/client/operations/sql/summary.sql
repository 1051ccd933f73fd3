-- The 100 largest groups of the jobs that pass the filter, each with the number of jobs in all groups.
SELECT queue, kind, state, count(*), (sum(count(*)) OVER ())::bigint
FROM forebay.changeable_jobs WHERE :filter
GROUP BY queue, kind, state ORDER BY count(*) DESC, queue, kind, state LIMIT 100
