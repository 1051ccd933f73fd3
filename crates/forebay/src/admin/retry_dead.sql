-- Moves the dead jobs with the ids $1 back to staging, and returns their ids. A repeat finds none.
WITH revived AS (DELETE FROM forebay.dead_jobs WHERE id = ANY ($1) RETURNING *)
INSERT INTO forebay.staged_jobs (id, queue, kind, payload, headers, max_attempts, errors, enqueued_at)
OVERRIDING SYSTEM VALUE
SELECT id, queue, kind, payload, headers, max_attempts, errors, enqueued_at FROM revived
RETURNING id
