-- Takes the rows with the ids $1 out of staging without sending them. Locked rows stay.
-- A job with an option that this program does not know is parked, whatever else is true of it: see
-- `06_unknown_options.sql`. A job that is too large, without its payload, expired or unfit for its
-- delivery is dead. The rest go to the schedule.
-- Returns how many went, the dead ids, the earliest `run_at` in Unix microseconds, and one of the
-- unknown options, if there were any.
WITH taken AS (
    DELETE FROM forebay.staged_jobs
    WHERE id = ANY (ARRAY(SELECT id FROM forebay.staged_jobs WHERE id = ANY ($1) FOR UPDATE SKIP LOCKED))
    RETURNING *, forebay.unknown_option(options, :known_options) AS unknown_option, CASE
        WHEN forebay.unknown_option(options, :known_options) IS NOT NULL THEN NULL
        WHEN forebay.size_fault(payload_bytes) IS NOT NULL
            THEN forebay.add_error(errors, attempt, forebay.size_fault(payload_bytes))
        WHEN forebay.payload_of(payload, options) IS NULL
            THEN forebay.add_error(errors, attempt, 'its payload was deleted from the table payloads; a retry would run with null')
        WHEN forebay.deadline(options) <= greatest(now(), run_at) THEN forebay.add_expiry(errors, attempt)
        WHEN run_at <= now() AND forebay.ack_fault(queue, forebay.needs_ack(order_key, options)) IS NOT NULL
            THEN forebay.add_error(errors, attempt, forebay.ack_fault(queue, forebay.needs_ack(order_key, options)))
        WHEN run_at <= now() AND forebay.header_fault(queue, headers) IS NOT NULL
            THEN forebay.add_error(errors, attempt, forebay.header_fault(queue, headers))
    END AS fatal_errors
), buried AS (
    INSERT INTO forebay.dead_jobs (:job_columns, tenant, run_at, attempt, errors)
    SELECT :job_columns, nullif(tenant, ''), run_at, attempt, fatal_errors
    FROM taken WHERE fatal_errors IS NOT NULL
    RETURNING id, forebay.conclude('dead', id, kind, options, attempt, errors)
), waiting AS (
    INSERT INTO forebay.scheduled_jobs (:job_columns, tenant, run_at, attempt, errors)
    SELECT :job_columns, tenant, CASE WHEN unknown_option IS NULL THEN run_at ELSE forebay.parked_until() END, attempt,
        CASE WHEN unknown_option IS NULL THEN errors ELSE forebay.add_parking(errors, attempt, run_at, unknown_option) END
    FROM taken WHERE fatal_errors IS NULL
)
SELECT count(*) AS taken, ARRAY(SELECT id FROM buried) AS dead, min(unknown_option) AS unknown_option,
       (extract(epoch FROM min(run_at) FILTER (WHERE fatal_errors IS NULL AND unknown_option IS NULL)) * 1e6)::bigint AS earliest
FROM taken
