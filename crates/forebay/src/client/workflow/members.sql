-- A page of the members of the workflow $1 after the id $3, or else of those with the ids $2. It has
-- at most $4 jobs, and ends early once it has $5 bytes. Returns the jobs, and the last id if more follow.
WITH member AS (
    (SELECT * FROM forebay.workflow_jobs WHERE $2::bigint[] IS NULL AND workflow = $1 AND id + 0 > $3 ORDER BY id + 0 LIMIT $4 + 1)
    UNION ALL
    SELECT job.* FROM unnest($2) AS wanted, LATERAL (SELECT * FROM forebay.workflow_jobs WHERE id = wanted LIMIT 1) AS job
), sized AS (
    SELECT id, to_json(member) AS job,
           count(*) OVER earlier < $4
               AND coalesce(sum(coalesce(octet_length(output::text), 0) + 8 * cardinality(depends_on)) OVER earlier, 0) <= $5 AS fits
    FROM member WINDOW earlier AS (ORDER BY id ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING)
)
SELECT json_build_array(
    coalesce(json_agg(job ORDER BY id) FILTER (WHERE fits), '[]'),
    CASE WHEN NOT bool_and(fits) THEN max(id) FILTER (WHERE fits) END)::text AS answer
FROM sized
