-- Changing a job's course from outside.

-- Cancels a job as of the caller's commit, and answers:
--   withdrawn  no handler will see it again
--   requested  it is in Redis; ask again after the commit to learn which of the others happened
--   signalled  a worker already had it; its handler is told, and it will not be retried
--   not_found  it has already ended, or never was
CREATE FUNCTION forebay.cancel(job_id bigint) RETURNS text LANGUAGE plpgsql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET jit = off
AS $$
DECLARE
    job record;
    answer text;
BEGIN
    -- Each statement misses a job that moves under it. Only one look at all the tables cannot.
    LOOP
        DELETE FROM forebay.staged_jobs WHERE id = job_id RETURNING kind, options, attempt, errors INTO job;
        EXIT WHEN FOUND;
        DELETE FROM forebay.scheduled_jobs WHERE id = job_id RETURNING kind, options, attempt, errors INTO job;
        EXIT WHEN FOUND;
        DELETE FROM forebay.dead_jobs WHERE id = job_id RETURNING kind, options, attempt, errors INTO job;
        EXIT WHEN FOUND;
        UPDATE forebay.in_flight_jobs SET cancelled = true, recall_at = '-infinity', options = coalesce(options, '{}')
        WHERE id = job_id AND NOT cancelled RETURNING kind, options, attempt, errors INTO job;
        IF FOUND THEN
            -- Its entry is about to be deleted, which without this mark would read as success.
            PERFORM forebay.commit_durably();
            INSERT INTO forebay.cancellations VALUES (job_id) ON CONFLICT DO NOTHING;
            -- Frees its unique key now, so that a twin can replace it. Its record waits for its end.
            PERFORM forebay.conclude('cancelled', job_id, job.kind, job.options - 'track_for', job.attempt, job.errors);
            RETURN 'requested';
        END IF;
        SELECT CASE
            WHEN NOT EXISTS (SELECT FROM forebay.job_rows WHERE id = job_id)
                -- A worker ended the attempt before the enqueuer could answer.
                THEN coalesce(replace(asked.answer, 'requested', 'signalled'), 'not_found')
            ELSE asked.answer END
        INTO answer FROM (SELECT (SELECT own.answer FROM forebay.cancellations AS own WHERE id = job_id)) AS asked;
        IF answer IS NOT NULL THEN
            RETURN answer;
        END IF;
    END LOOP;
    PERFORM forebay.conclude('cancelled', job_id, job.kind, job.options, job.attempt, job.errors)
    WHERE job.options IS NOT NULL;
    RETURN 'withdrawn';
END $$;

-- Stages dead jobs again, with a full set of attempts and no deadline, and returns their ids.
-- One whose unique key another job has taken meanwhile stays dead.
CREATE FUNCTION forebay.retry_dead(VARIADIC ids bigint[]) RETURNS SETOF bigint LANGUAGE plpgsql AS $$
DECLARE
    job forebay.dead_jobs;
BEGIN
    -- One at a time, so that of two dead twins the second meets the first.
    FOR job IN SELECT * FROM forebay.dead_jobs WHERE id = ANY (ids) ORDER BY id FOR UPDATE LOOP
        IF job.options ? 'unique_key' THEN
            CONTINUE WHEN (forebay.claim_key(job.id, job.kind, job.options)).holder <> job.id;
        END IF;
        DELETE FROM forebay.dead_jobs WHERE id = job.id;
        INSERT INTO forebay.staged_jobs (id, queue, kind, payload, headers, max_attempts, priority, tenant, order_key,
            options, enqueued_at, payload_bytes, errors, laned)
        OVERRIDING SYSTEM VALUE VALUES (job.id, job.queue, job.kind, job.payload, job.headers, job.max_attempts,
            job.priority, coalesce(job.tenant, ''), job.order_key, nullif(job.options - 'expires_at', '{}'),
            job.enqueued_at, job.payload_bytes, job.errors, forebay.has_lane(job.priority, job.tenant));
        RETURN NEXT job.id;
    END LOOP;
END $$;

REVOKE EXECUTE ON FUNCTION forebay.cancel FROM PUBLIC;
