-- The ways in which a job ends or is changed. Each tells the job's workflow in the same transaction.

-- Internal: to be called in the transaction in which a job with options becomes `completed`,
-- `cancelled` or `dead`. Returns that state.
CREATE OR REPLACE FUNCTION forebay.conclude(fate text, job bigint, job_kind text, options jsonb, attempts integer, history jsonb)
RETURNS text LANGUAGE plpgsql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET jit = off
AS $$
DECLARE
    job_key text := options ->> 'unique_key';
    until timestamptz := clock_timestamp() + make_interval(secs => (options -> 'unique_for')::float8);
BEGIN
    IF until IS NOT NULL THEN
        UPDATE forebay.unique_keys SET held_until = until, review_at = until
        WHERE kind = job_kind AND key = job_key AND job_id = job AND held_until IS NULL;
    ELSIF job_key IS NOT NULL THEN
        -- A locked key is being taken over, which a debounced job's may be while it runs.
        DELETE FROM forebay.unique_keys WHERE ctid = (
            SELECT ctid FROM forebay.unique_keys WHERE kind = job_kind AND key = job_key AND job_id = job
            FOR UPDATE SKIP LOCKED);
    END IF;
    -- A dead job may yet be retried, and its row speaks for it until then.
    IF options ? 'track_for' AND fate <> 'dead' THEN
        UPDATE forebay.records SET state = fate, attempt = attempts, errors = history, ended_at = clock_timestamp(),
            review_at = clock_timestamp() + make_interval(secs => (options -> 'track_for')::float8)
        WHERE id = job;
    END IF;
    IF options ? 'workflow' THEN
        PERFORM forebay.mark_members(ARRAY[job], fate);
    END IF;
    RETURN fate;
END $$;

-- Internal: completes the in-flight rows in runs of seqs, with all that their options ask for. Those of
-- the queues `with_history` enter the history. Unless the caller `holds_rows`, locked rows stay, and so
-- do those whose entry may have been withdrawn. `has_claims` says that a key or a record has changed.
CREATE FUNCTION forebay.complete_runs(
    firsts bigint[], lasts bigint[], with_history text[], is_hand_off boolean, holds_rows boolean,
    OUT jobs bigint, OUT members bigint[], OUT has_claims boolean
) LANGUAGE plpgsql AS $$
DECLARE
    ended timestamptz := clock_timestamp();
    payload_keys uuid[];
BEGIN
    WITH gone AS (
        DELETE FROM forebay.in_flight_jobs AS job USING unnest(firsts, lasts) AS run (first, last)
        WHERE job.seq BETWEEN run.first AND run.last AND CASE
            WHEN holds_rows THEN true WHEN recall_at <= now() THEN false WHEN job.xmax = 0 THEN true
            ELSE EXISTS (SELECT FROM forebay.in_flight_jobs WHERE ctid = job.ctid FOR UPDATE SKIP LOCKED) END
        RETURNING id, enqueued_at, run_at, attempt, max_attempts, priority, payload_bytes, options, queue, kind, tenant,
            order_key, errors, headers,
            CASE WHEN with_history <> '{}' OR options ? 'track_for' THEN forebay.kept_payload(payload, options) END AS payload
    ), archived AS (
        INSERT INTO forebay.history_entries (id, enqueued_at, run_at, ended_at, attempt, max_attempts, priority, payload_bytes,
            is_completed, handed_off, queue, kind, tenant, order_key, payload, headers, options, errors)
        SELECT id, enqueued_at, run_at, ended, attempt - is_hand_off::integer, max_attempts, priority, payload_bytes,
            true, is_hand_off, queue, kind, tenant, order_key, payload, headers, options, errors
        FROM gone WHERE with_history <> '{}' AND queue = ANY (with_history)
    ), tracked AS (
        UPDATE forebay.records AS stored SET state = 'completed', attempt = gone.attempt, errors = gone.errors,
            payload = gone.payload, ended_at = ended, review_at = ended + make_interval(secs => (options -> 'track_for')::float8)
        -- With `=`, a plan that was made while the table was small would read all of it.
        FROM gone WHERE options ? 'track_for' AND stored.id BETWEEN gone.id AND gone.id
    ), freed AS (
        -- As `conclude` does, where a call for each job would cost several times as much.
        DELETE FROM forebay.unique_keys WHERE ctid = ANY (ARRAY(
            SELECT own.ctid FROM gone, LATERAL (
                SELECT ctid FROM forebay.unique_keys WHERE kind = gone.kind AND key = options ->> 'unique_key' AND job_id = gone.id
                FOR UPDATE SKIP LOCKED) AS own
            WHERE options ? 'unique_key' AND NOT options ? 'unique_for'))
    )
    SELECT count(*), array_agg(id) FILTER (WHERE options ? 'workflow'),
           array_agg(forebay.payload_key(options)) FILTER (WHERE options ? 'payload_key'),
           (bool_or(options ?| '{track_for,unique_key}') IS TRUE)::integer + (
               -- Keys are locked in a fixed order, so that two callers cannot deadlock.
               SELECT count(forebay.conclude('completed', id, kind, options - 'workflow' - 'track_for', NULL, NULL)) FROM (
                   SELECT id, kind, options FROM gone WHERE options ? 'unique_for' ORDER BY kind, options ->> 'unique_key' OFFSET 0
               ) AS keyed) > 0
    INTO jobs, members, payload_keys, has_claims FROM gone;
    IF payload_keys IS NOT NULL THEN
        PERFORM forebay.delete_payloads(payload_keys);
    END IF;
END $$;

-- Internal: completes the in-flight rows in runs of seqs, and returns how many. `ends` has the place
-- of each queue's last run. Locked rows stay, and so do those whose entry may have been withdrawn.
-- Safe to repeat. It relies on the planner settings of the leader's session.
CREATE OR REPLACE FUNCTION forebay.settle(queues text[], ends integer[], firsts bigint[], lasts bigint[]) RETURNS bigint
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    with_history text[] := ARRAY(SELECT queue FROM forebay.queue_overrides WHERE queue = ANY (queues) AND keep_history IS NOT NULL);
    own_history text[];
    run_firsts bigint[];
    run_lasts bigint[];
    settled bigint;
    others record;
    counts bigint[] := '{}';
    is_plain boolean := true;
    members bigint[];
BEGIN
    PERFORM forebay.require_enqueuer();
    FOR place IN 1 .. cardinality(queues) LOOP
        run_firsts := firsts[coalesce(ends[place - 1], 0) + 1 : ends[place]];
        run_lasts := lasts[coalesce(ends[place - 1], 0) + 1 : ends[place]];
        own_history := CASE WHEN queues[place] = ANY (with_history) THEN queues[place:place] ELSE '{}' END;
        settled := 0;
        IF own_history = '{}' THEN
            -- RETURNING would double its cost, and so would locking rows that nobody else has touched.
            DELETE FROM forebay.in_flight_jobs AS job USING unnest(run_firsts, run_lasts) AS run (first, last)
            WHERE job.seq BETWEEN run.first AND run.last AND job.xmax = 0 AND options IS NULL AND recall_at IS NULL;
            GET DIAGNOSTICS settled = ROW_COUNT;
        END IF;
        IF settled < (SELECT sum(last - first + 1) FROM unnest(run_firsts, run_lasts) AS run (first, last)) THEN
            others := forebay.complete_runs(run_firsts, run_lasts, own_history, holds_rows => false, is_hand_off =>
                EXISTS (SELECT FROM forebay.streams WHERE queue = ANY (own_history) AND delivery IN ('list', 'sidekiq')));
            settled := settled + others.jobs;
            members := members || others.members;
            is_plain := is_plain AND NOT others.has_claims;
        END IF;
        counts := counts || settled;
    END LOOP;
    INSERT INTO forebay.completions SELECT * FROM unnest(queues, counts) AS own (queue, jobs) WHERE jobs > 0;
    IF members IS NOT NULL THEN
        -- The leader's own events do not notify it.
        PERFORM forebay.mark_members(members, 'completed'), forebay.ring('workflows');
    END IF;
    -- No need to wait for the disk: rows that a crash brings back are settled or sent again.
    IF is_plain THEN
        PERFORM set_config('synchronous_commit', 'off', true);
    END IF;
    RETURN (SELECT sum(jobs) FROM unnest(counts) AS jobs);
END $$;

-- Stores what is given in a tracked job's record, and the output of a workflow's job with its workflow.
-- Returns false if the attempt has ended.
CREATE OR REPLACE FUNCTION forebay.report(job_id bigint, entry_id text, progress jsonb DEFAULT NULL, output jsonb DEFAULT NULL)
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
        UPDATE forebay.workflow_members SET output = report.output WHERE id = job_id;
    END IF;
    UPDATE forebay.records AS stored
    SET progress = coalesce(report.progress, stored.progress), output = coalesce(report.output, stored.output)
    WHERE id = job_id;
    RETURN true;
END $$;

-- Lets one UPDATE of the view change the payloads and headers of waiting and dead jobs. A job that
-- is in flight or has ended is left as it is, and is not counted.
CREATE OR REPLACE FUNCTION forebay.mend_job() RETURNS trigger LANGUAGE plpgsql SET enable_seqscan = off SET jit = off AS $$
DECLARE
    rest record := NEW;
    place text := OLD.state;
    was record;
BEGIN
    rest.payload := OLD.payload;
    rest.headers := OLD.headers;
    IF rest IS DISTINCT FROM OLD THEN
        PERFORM forebay.refuse('only the payload and the headers of a job can be changed');
    END IF;
    -- Each statement misses a job that moves under it. Only one look at all the tables cannot.
    WHILE place IN ('staged', 'scheduled', 'blocked', 'dead') LOOP
        SELECT payload, options, headers, 'staged' AS home INTO was FROM forebay.staged_jobs WHERE id = OLD.id FOR UPDATE;
        IF NOT FOUND THEN
            SELECT payload, options, headers, 'scheduled' AS home INTO was FROM forebay.scheduled_jobs WHERE id = OLD.id FOR UPDATE;
        END IF;
        IF NOT FOUND THEN
            SELECT payload, options, headers, 'blocked' AS home INTO was FROM forebay.blocked_jobs WHERE id = OLD.id FOR UPDATE;
        END IF;
        IF NOT FOUND THEN
            SELECT payload, options, headers, 'dead' AS home INTO was FROM forebay.dead_jobs WHERE id = OLD.id FOR UPDATE;
        END IF;
        IF NOT FOUND THEN
            place := (SELECT state FROM forebay.job_rows WHERE id = OLD.id AND state <> 'in_flight' LIMIT 1);
            CONTINUE;
        END IF;

        -- The new values were made from the old ones, and would undo the other change.
        IF (forebay.payload_of(was.payload, was.options), was.headers) IS DISTINCT FROM (OLD.payload, OLD.headers) THEN
            RAISE serialization_failure USING MESSAGE = format('job %s was changed meanwhile; run the UPDATE again', OLD.id);
        END IF;
        PERFORM forebay.refuse(format('job %s: ', OLD.id) || forebay.size_fault(octet_length(NEW.payload::text)));
        EXECUTE 'UPDATE forebay.' || was.home || '_jobs SET payload = $1, headers = $2 WHERE id = $3'
        USING NEW.payload, NEW.headers, OLD.id;
        RETURN NEW;
    END LOOP;
    RETURN NULL;
END $$;
