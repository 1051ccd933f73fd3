-- Times that were written while the clock ran ahead. Once the clock is corrected, they would hold
-- things up for as long as it was wrong.
--
-- Only a time that records the past can be known to be wrong. A `run_at` that a user chose is left alone.

-- Internal: when a job last failed. The text has its offset, so no setting changes the answer.
CREATE FUNCTION forebay.failed_at(errors jsonb) RETURNS timestamptz LANGUAGE plpgsql IMMUTABLE STRICT AS $$
BEGIN
    RETURN CASE WHEN errors -> -1 ->> 'at' LIKE '____-__-__T__:__:__%' THEN (errors -> -1 ->> 'at')::timestamptz END;
END $$;
CREATE INDEX scheduled_jobs_failed ON forebay.scheduled_jobs (forebay.failed_at(errors)) WHERE errors IS NOT NULL;
-- A job that was due when it was enqueued comes here only if the clock has gone back, so this is empty.
CREATE INDEX scheduled_jobs_ready ON forebay.scheduled_jobs (run_at) WHERE run_at <= enqueued_at AND errors IS NULL AND attempt = 0;

-- Internal: brings such times back to the present, for all schedules and up to `most` jobs of each
-- sort. Returns how many rows it changed. Locked rows stay, and a repeat changes nothing more.
CREATE FUNCTION forebay.correct_times(most integer) RETURNS bigint LANGUAGE plpgsql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET jit = off
AS $$
DECLARE
    -- A smaller step back is simply waited out, so that it repeats no tick.
    ahead timestamptz := now() + interval '1 minute';
    ready tid[];
    retries tid[];
    changed bigint;
BEGIN
    PERFORM forebay.require_enqueuer();
    -- A worker that is alive adds its row again.
    DELETE FROM forebay.lease_workers WHERE ctid = ANY (ARRAY(
        SELECT ctid FROM forebay.lease_workers WHERE seen_at > ahead FOR UPDATE SKIP LOCKED));

    UPDATE forebay.cron_entries SET done_to = least(done_to, now()), due_at = CASE WHEN NOT paused THEN timestamptz 'epoch' END
    WHERE ctid = ANY (ARRAY(
        SELECT ctid FROM forebay.cron_entries
        -- A schedule that has an error is tried again after a minute.
        WHERE done_to > ahead OR (error IS NOT NULL AND due_at > ahead + interval '1 minute') FOR UPDATE SKIP LOCKED));
    GET DIAGNOSTICS changed = ROW_COUNT;

    ready := ARRAY(
        SELECT ctid FROM forebay.scheduled_jobs
        WHERE run_at <= enqueued_at AND errors IS NULL AND attempt = 0 AND run_at > ahead
        ORDER BY run_at LIMIT most FOR UPDATE SKIP LOCKED);
    retries := ARRAY(
        SELECT ctid FROM forebay.scheduled_jobs
        WHERE errors IS NOT NULL AND forebay.failed_at(errors) > ahead AND run_at <> forebay.parked_until()
        ORDER BY forebay.failed_at(errors) LIMIT most FOR UPDATE SKIP LOCKED);
    IF cardinality(ready || retries) > 0 THEN
        -- A retry waits out its whole backoff from now.
        UPDATE forebay.scheduled_jobs
        SET run_at = least(run_at, now() + greatest(run_at - forebay.failed_at(errors), '0')),
            errors = jsonb_set(errors, '{-1,at}', to_jsonb(now()))
        WHERE ctid = ANY (ready || retries);
    END IF;
    RETURN changed + cardinality(ready || retries);
END $$;
