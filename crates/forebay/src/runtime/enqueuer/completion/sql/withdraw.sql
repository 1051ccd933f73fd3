-- Takes the rows with the seqs $1, whose entries are gone, out of flight, uncharged. $2 says that
-- no worker read them. Each ends as cancelled, dies as expired, or returns to the front of its lane.
-- One that an operator has moved arrives in its new queue as any new job does.
-- A job with an option that this program does not know never dies here. Locked rows stay.
-- Returns the lanes that have jobs back.
WITH taken AS (
    DELETE FROM forebay.in_flight_jobs
    WHERE ctid = ANY (ARRAY(SELECT ctid FROM forebay.in_flight_jobs WHERE seq = ANY ($1) FOR UPDATE SKIP LOCKED))
    RETURNING *, CASE WHEN cancelled THEN 'cancelled'
        WHEN forebay.deadline(options) <= now() AND forebay.unknown_option(options, :known_options) IS NULL THEN 'dead' END AS fate
), answered AS (
    UPDATE forebay.cancellations SET answer = 'withdrawn' WHERE $2 AND id = ANY (ARRAY(SELECT id FROM taken WHERE cancelled))
), buried AS (
    INSERT INTO forebay.dead_jobs (:columns_but_queue, queue, tenant, run_at, attempt, errors)
    SELECT :columns_but_queue, coalesce(move_to, queue), nullif(tenant, ''), run_at, attempt - 1, forebay.add_expiry(errors, attempt - 1)
    FROM taken WHERE fate = 'dead'
), staged AS (
    INSERT INTO forebay.staged_jobs (:columns_but_queue, queue, tenant, run_at, attempt, errors, laned, xid)
    OVERRIDING SYSTEM VALUE
    SELECT :columns_but_queue, coalesce(move_to, queue), tenant, run_at, attempt - 1, errors, forebay.has_lane(priority, tenant),
           CASE WHEN move_to IS NULL THEN 0 ELSE (SELECT forebay.ring_for_job()) END
    FROM taken WHERE fate IS NULL
)
SELECT priority, tenant, bool_or(fate IS NULL AND move_to IS NULL) AS is_back,
       count(CASE WHEN fate IS NOT NULL THEN forebay.conclude(fate, id, kind, options, attempt - 1, errors) END),
       count(CASE WHEN cancelled THEN forebay.archive_withdrawn(taken) END)
FROM taken GROUP BY priority, tenant
