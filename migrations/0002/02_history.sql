-- Which database this is, and whether it can have lost commits since a stream was made.

-- Internal: names this installation's history: the server, its timeline, and this very schema in
-- its database. Some hosted servers refuse to tell the first two, which are then given as ?.
-- Once the tables have been emptied, a + and the file of one follow. Each TRUNCATE gives it a new
-- file, so that workers leave alone the entries of the jobs that are gone.
-- It runs as the owner, so that every role gets the same answer.
CREATE OR REPLACE FUNCTION forebay.origin() RETURNS text LANGUAGE plpgsql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    server text := '?';
    timeline text := '?';
BEGIN
    BEGIN
        server := (SELECT system_identifier FROM pg_control_system());
    EXCEPTION WHEN OTHERS THEN NULL;
    END;
    BEGIN
        timeline := left(pg_walfile_name(pg_current_wal_insert_lsn()), 8);
    EXCEPTION WHEN OTHERS THEN NULL;
    END;
    RETURN concat_ws('/', server, timeline, (SELECT oid FROM pg_database WHERE datname = current_database()),
                     'forebay.migrations'::regclass::oid)
        || CASE WHEN EXISTS (SELECT FROM forebay.migrations WHERE version = 1) THEN ''
                ELSE '+' || pg_relation_filenode('forebay.migrations')::text END;
END $$;

-- Internal: names this run of the server. A copy of its disk has the same origin, but another boot.
CREATE FUNCTION forebay.boot() RETURNS text LANGUAGE sql STABLE AS $$
    SELECT extract(epoch FROM pg_postmaster_start_time())::text
$$;

ALTER TABLE forebay.streams
    -- The boot up to which no commit of this epoch is known to be lost. Any other value brings a resend.
    ADD boot text,
    -- The prefix of Redis keys that the last leader with a Redis used.
    ADD prefix text;
UPDATE forebay.streams SET boot = forebay.boot();

-- Internal: as `find_attempt`, for an ending that the caller will acknowledge whatever the answer.
-- In a database that did not send the entry, that acknowledgement would count as success.
CREATE FUNCTION forebay.find_own_attempt(job_id bigint, entry_id text) RETURNS forebay.in_flight_jobs
LANGUAGE plpgsql AS $$
DECLARE
    job forebay.in_flight_jobs := forebay.find_attempt(job_id, entry_id, locking => true);
    here text := forebay.origin();
BEGIN
    -- A stream has no origin while a resend that was asked for is under way.
    -- The job's own queue is asked first, which saves reading the others.
    IF NOT EXISTS (SELECT FROM (SELECT epoch, origin FROM forebay.streams WHERE queue = job.queue
                                UNION ALL SELECT epoch, origin FROM forebay.streams) AS stream
                   WHERE epoch >= split_part(entry_id, '-', 1)::bigint AND coalesce(origin, here) = here) THEN
        RAISE object_not_in_prerequisite_state USING MESSAGE = format(
            'entry %s was not sent from this database and schema; do not acknowledge it, and unless Postgres '
            'has just failed over, use the enqueuer''s Postgres URL', entry_id);
    END IF;
    RETURN job;
END $$;

-- Fails the attempt: call it, commit, and then XACK.
-- Returns `scheduled`, `dead`, `cancelled`, or `lease_lost` if the attempt had already ended.
CREATE OR REPLACE FUNCTION forebay.fail(
    job_id bigint, entry_id text, error text, permanent boolean DEFAULT false, retry_in interval DEFAULT NULL
) RETURNS text LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    job forebay.in_flight_jobs := forebay.find_own_attempt(job_id, entry_id);
BEGIN
    RETURN coalesce((SELECT state FROM forebay.end_attempts(
        ARRAY[job.epoch], ARRAY[job.seq], ARRAY[CASE WHEN permanent THEN 'permanent' ELSE 'retry' END],
        ARRAY[coalesce(error, 'failed')], ARRAY[extract(epoch FROM retry_in)::float8])), 'lease_lost');
END $$;
