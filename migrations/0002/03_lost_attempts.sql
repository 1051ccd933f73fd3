-- Attempts that are lost with their worker. Any job that was running there may have killed it.
--
-- A job that is down to its last attempt after a loss is a suspect. The enqueuer releases suspects
-- in small groups, and one that is lost again in company is spared and then goes alone.

-- Internal: whether a job's last error is a loss, and whether that made it a suspect.
CREATE FUNCTION forebay.was_lost(errors jsonb) RETURNS boolean LANGUAGE sql IMMUTABLE AS $$
    SELECT (errors -> -1 ? 'lost') IS TRUE
$$;
CREATE FUNCTION forebay.is_suspect(errors jsonb) RETURNS boolean LANGUAGE sql IMMUTABLE AS $$
    SELECT (errors -> -1 ? 'suspect') IS TRUE
$$;
CREATE INDEX scheduled_jobs_lost ON forebay.scheduled_jobs (queue) WHERE forebay.was_lost(errors);

-- Internal: whether a job whose last attempt is lost gets that attempt again. `lost_together`
-- counts the jobs that are being taken back with it, itself included.
CREATE FUNCTION forebay.is_spared(
    own_seq bigint, attempt integer, max_attempts integer, released_at timestamptz, errors jsonb, lost_together bigint
) RETURNS boolean LANGUAGE sql STABLE AS $$
    SELECT CASE
        -- One attempt is what users ask for when a second run would be worse than none.
        WHEN max_attempts = 1 THEN false
        WHEN NOT forebay.is_suspect(errors) THEN true
        -- On a busy worker the real killer always has company, so this must end: after three times.
        WHEN errors -> -3 @> jsonb_build_object('attempt', attempt, 'suspect', true) THEN false
        WHEN lost_together > 1 THEN true
        -- Leases run out one by one, so the others may have been taken back already, or not yet.
        WHEN EXISTS (SELECT FROM forebay.scheduled_jobs AS other
                     WHERE forebay.was_lost(other.errors) AND (other.errors -> -1 ->> 'at')::timestamptz > released_at)
            THEN true
        ELSE EXISTS (SELECT FROM forebay.in_flight_jobs AS other WHERE forebay.was_lost(other.errors) AND other.seq <> own_seq)
    END
$$;

-- Internal: a job's history with one more loss.
CREATE FUNCTION forebay.add_loss(errors jsonb, attempt integer, max_attempts integer, spared boolean, error text)
RETURNS jsonb LANGUAGE sql STABLE AS $$
    SELECT jsonb_set(history, '{-1}', history -> -1 || CASE WHEN spared OR attempt = max_attempts - 1
        THEN jsonb '{"lost": true, "suspect": true}' ELSE '{"lost": true}' END)
    FROM forebay.add_error(errors, attempt, error || CASE WHEN attempt >= max_attempts AND max_attempts > 1 AND NOT spared
        THEN '; this job is suspected of killing its worker' ELSE '' END) AS history
$$;

-- Internal: fails up to 1,000 attempts whose leases have run out, and returns how many.
CREATE OR REPLACE FUNCTION forebay.expire_leases(from_queue text, first bigint, last bigint, error text) RETURNS bigint
LANGUAGE plpgsql AS $$
DECLARE
    epochs bigint[];
    seqs bigint[];
    locked bigint[];
    failed bigint;
    longest timestamptz := now() + (SELECT lease FROM forebay.queues WHERE queue = from_queue);
BEGIN
    -- These were granted before the clock was set back. Their holders get one whole lease to renew them.
    UPDATE forebay.leases SET until = longest WHERE ctid = ANY (ARRAY(
        SELECT ctid FROM forebay.leases
        WHERE queue = from_queue AND seq BETWEEN first AND last AND until > longest + interval '1 minute'
        LIMIT 1000 FOR UPDATE SKIP LOCKED));
    SELECT coalesce(array_agg(epoch), '{}'), coalesce(array_agg(seq), '{}') INTO epochs, seqs FROM (
        SELECT epoch, seq FROM forebay.leases WHERE queue = from_queue AND seq BETWEEN first AND last AND until < now()
        LIMIT 1000 FOR UPDATE SKIP LOCKED
    ) AS expired;
    SELECT array_agg(seqs[place]) FILTER (WHERE state = 'locked'), count(*) FILTER (WHERE state <> 'locked')
    INTO locked, failed
    FROM forebay.end_attempts(epochs, seqs, array_fill(text 'lost', ARRAY[cardinality(seqs)]),
                              array_fill(error, ARRAY[cardinality(seqs)]), '{}');
    DELETE FROM forebay.leases AS lease USING forebay.lease_keys(from_queue, seqs) AS key
    WHERE lease.queue = ANY (key.queue) AND lease.seq BETWEEN key.seq AND key.seq AND key.seq <> ALL (coalesce(locked, '{}'));
    RETURN failed;
END $$;

-- Completes the job in the caller's transaction, or aborts that transaction with FB001.
CREATE OR REPLACE FUNCTION forebay.complete(job_id bigint, entry_id text, output jsonb DEFAULT NULL) RETURNS void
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
    IF forebay.is_archived(job.queue, job.options) THEN
        PERFORM forebay.archive(job, 'completed', job.attempt, job.errors);
    END IF;
    PERFORM forebay.commit_durably();
    -- The job is locked until the commit, so a worker that is cut off now would hold it for hours.
    IF current_setting('idle_in_transaction_session_timeout') = '0' THEN
        PERFORM set_config('idle_in_transaction_session_timeout', '1min', true);
    END IF;
END $$;
