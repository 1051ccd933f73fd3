-- Takes the staged rows with the ids $1: to the dead if over $2 bytes, otherwise to the schedule.
-- Locked rows stay. Returns how many went, the earliest time in microseconds, and the dead ids.
WITH taken AS (
    DELETE FROM forebay.staged_jobs
    WHERE id = ANY (ARRAY(SELECT id FROM forebay.staged_jobs WHERE id = ANY ($1) FOR UPDATE SKIP LOCKED))
    RETURNING *
), buried AS (
    INSERT INTO forebay.dead_jobs (id, queue, kind, payload, headers, max_attempts, attempt, errors, enqueued_at)
    SELECT id, queue, kind, payload, headers, max_attempts, attempt,
           forebay.add_error(errors, attempt,
               format('payload must be at most %s bytes of JSON, but is %s', $2, payload_bytes)),
           enqueued_at
    FROM taken WHERE payload_bytes > $2
    RETURNING id
), waiting AS (
    INSERT INTO forebay.scheduled_jobs
        (id, queue, kind, payload, headers, run_at, max_attempts, attempt, errors, enqueued_at, payload_bytes)
    SELECT id, queue, kind, payload, headers, run_at, max_attempts, attempt, errors, enqueued_at, payload_bytes
    FROM taken WHERE payload_bytes <= $2
)
SELECT count(*) AS taken, ARRAY(SELECT id FROM buried) AS dead,
       (extract(epoch FROM min(run_at) FILTER (WHERE payload_bytes <= $2)) * 1e6)::bigint AS earliest
FROM taken
