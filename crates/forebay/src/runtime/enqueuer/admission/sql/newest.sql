-- The queues of the last $2 staged jobs whose ids are above $1. Changes nothing.
SELECT ARRAY(
    SELECT DISTINCT queue FROM (SELECT queue FROM forebay.staged_jobs WHERE id > $1 ORDER BY id DESC LIMIT $2) AS newest
)
