-- What a worker in any language can do with its attempt, which it names by job id and entry id.

-- Internal: the attempt's row, or NULL if the attempt has ended.
CREATE FUNCTION forebay.find_attempt(job_id bigint, entry_id text, locking boolean) RETURNS forebay.in_flight_jobs
LANGUAGE plpgsql SET enable_seqscan = off SET jit = off AS $$
DECLARE
    entry bigint[] := regexp_match(entry_id, '^([0-9]{1,18})-([0-9]{1,18})$');
    job forebay.in_flight_jobs;
BEGIN
    IF entry IS NULL THEN
        PERFORM forebay.refuse('entry_id must be a stream entry id, such as 1700000000-42');
    END IF;
    IF locking THEN
        SELECT * INTO job FROM forebay.in_flight_jobs WHERE seq = entry[2] AND epoch = entry[1] FOR UPDATE;
    ELSE
        SELECT * INTO job FROM forebay.in_flight_jobs WHERE seq = entry[2] AND epoch = entry[1];
    END IF;
    -- Not NULL: the caller would acknowledge, and a failure would count as success.
    IF FOUND AND job.id IS DISTINCT FROM job_id THEN
        PERFORM forebay.refuse(format('job_id must be %s, the id field of entry %s', job.id, entry_id));
    END IF;
    RETURN job;
END $$;

-- Returns the payload, or NULL if the attempt must not run: it has ended, been cancelled or expired.
CREATE FUNCTION forebay.start(job_id bigint, entry_id text) RETURNS jsonb LANGUAGE plpgsql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET jit = off
-- A caller that gave up would leave its backend waiting.
SET lock_timeout = '1s'
AS $$
DECLARE
    job forebay.in_flight_jobs := forebay.find_attempt(job_id, entry_id, locking => false);
BEGIN
    -- A lock is a write, whose commit waits for the disk. Only a record needs one.
    IF job.options ? 'track_for' THEN
        job := forebay.find_attempt(job_id, entry_id, locking => true);
    END IF;
    IF job.id IS NULL OR job.cancelled OR forebay.deadline(job.options) <= clock_timestamp() THEN
        RETURN NULL;
    ELSIF job.options ? 'track_for' THEN
        -- A rewound Redis can deliver an entry again while its first run, output stored, acknowledges.
        UPDATE forebay.records SET started_at = clock_timestamp(), started_seq = job.seq,
            output = CASE WHEN started_seq = job.seq THEN output END
        WHERE id = job_id;
    END IF;
    RETURN job.payload;
END $$;

-- Stores what is given in a tracked job's record. Returns false if the attempt has ended.
CREATE FUNCTION forebay.report(job_id bigint, entry_id text, progress jsonb DEFAULT NULL, output jsonb DEFAULT NULL)
RETURNS boolean LANGUAGE plpgsql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET jit = off SET lock_timeout = '1s'
AS $$
BEGIN
    PERFORM forebay.refuse(CASE
        WHEN octet_length(progress::text) > 16384 THEN 'progress must be at most 16384 bytes of JSON'
        WHEN octet_length(output::text) > 1048576 THEN 'output must be at most 1048576 bytes of JSON' END);
    IF (forebay.find_attempt(job_id, entry_id, locking => true)).id IS NULL THEN
        RETURN false;
    ELSIF output IS NOT NULL THEN
        PERFORM forebay.commit_durably();
    END IF;
    UPDATE forebay.records AS stored
    SET progress = coalesce(report.progress, stored.progress), output = coalesce(report.output, stored.output)
    WHERE id = job_id;
    RETURN true;
END $$;

-- Completes the job in the caller's transaction, or aborts that transaction with FB001.
CREATE FUNCTION forebay.complete(job_id bigint, entry_id text, output jsonb DEFAULT NULL) RETURNS void
LANGUAGE plpgsql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET jit = off
AS $$
DECLARE
    job forebay.in_flight_jobs := forebay.find_attempt(job_id, entry_id, locking => true);
    writer xid;
BEGIN
    IF job.id IS NULL OR job.cancelled THEN
        RAISE SQLSTATE 'FB001' USING MESSAGE = format('LeaseLost: this attempt at job %s %s', job_id,
            CASE WHEN job.cancelled THEN 'was cancelled' ELSE 'has ended' END);
    ELSIF output IS NOT NULL THEN
        PERFORM forebay.report(job_id, entry_id, output => output);
    END IF;
    DELETE FROM forebay.in_flight_jobs WHERE seq = job.seq;
    INSERT INTO forebay.completions VALUES (job.queue, 1) RETURNING xmin INTO writer;
    -- There the error above would leave the writes outside the savepoint free to commit.
    IF writer <> pg_current_xact_id()::xid THEN
        PERFORM forebay.refuse('a job cannot be completed inside a savepoint or a nested transaction');
    ELSIF job.options IS NOT NULL THEN
        PERFORM forebay.conclude('completed', job.id, job.kind, job.options, job.attempt, job.errors);
    END IF;
    PERFORM forebay.commit_durably();
END $$;

-- Fails the attempt: call it, commit, and then XACK.
-- Returns `scheduled`, `dead`, `cancelled`, or `lease_lost` if the attempt had already ended.
CREATE FUNCTION forebay.fail(
    job_id bigint, entry_id text, error text, permanent boolean DEFAULT false, retry_in interval DEFAULT NULL
) RETURNS text LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    job forebay.in_flight_jobs := forebay.find_attempt(job_id, entry_id, locking => true);
BEGIN
    IF job.id IS NULL THEN
        RETURN 'lease_lost';
    END IF;
    RETURN (SELECT state FROM forebay.end_attempts(
        ARRAY[job.epoch], ARRAY[job.seq], ARRAY[CASE WHEN permanent THEN 'permanent' ELSE 'retry' END],
        ARRAY[coalesce(error, 'failed')], ARRAY[extract(epoch FROM retry_in)::float8]));
END $$;

-- Puts the job off without charging the attempt: call it, commit, and then XACK. It answers as `fail` does.
CREATE FUNCTION forebay.snooze(job_id bigint, entry_id text, delay interval DEFAULT '0') RETURNS text
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    job forebay.in_flight_jobs := forebay.find_attempt(job_id, entry_id, locking => true);
BEGIN
    RETURN coalesce((SELECT state FROM forebay.end_attempts(
        ARRAY[job.epoch], ARRAY[job.seq], '{snooze}', '{snoozed}', ARRAY[coalesce(extract(epoch FROM delay), 0)::float8])),
        'lease_lost');
END $$;

REVOKE EXECUTE ON FUNCTION forebay.start, forebay.report, forebay.complete, forebay.fail, forebay.snooze FROM PUBLIC;
