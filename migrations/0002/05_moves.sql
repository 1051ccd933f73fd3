-- The functions that copy a job's row from one table to another.
--
-- They get the list of its columns when this file is applied. A later migration that adds a column
-- must therefore apply this file again.

-- Internal: ends a batch of attempts, each named by its entry id, with one of these endings.
--   retry         charged; waits for the given delay or the backoff; dead when out of attempts
--   lost          the same, but a last attempt may be spared, which is uncharged: see `is_spared`
--   permanent     dead now
--   snooze        uncharged; waits for the given delay
--   pause_queue   a snooze, which also pauses the job's queue for that long; `pause_tenant` likewise
--   unknown_kind  uncharged; waits a quarter of the time it has been unknown; dead after a day
-- A cancelled job ends as `cancelled`, and one that could not start again by its deadline is dead.
-- Returns the position and new state of each attempt that still had a row. `locked` means that
-- another transaction holds the row: do not acknowledge, and ask again. A repeat returns nothing.
CREATE OR REPLACE FUNCTION forebay.end_attempts(
    epochs bigint[], seqs bigint[], endings text[], messages text[], delays float8[]
) RETURNS TABLE (place bigint, state text) LANGUAGE plpgsql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp
-- The table swings between empty and full, so its statistics must not choose the plan.
SET enable_seqscan = off SET enable_hashjoin = off SET enable_mergejoin = off SET jit = off
SET plan_cache_mode = force_generic_plan
AS $$
BEGIN
    PERFORM forebay.commit_durably();
    IF endings && '{pause_queue,pause_tenant}' THEN
        PERFORM forebay.pause_for_attempts(epochs, seqs, endings, delays);
        endings := array_replace(array_replace(endings, 'pause_queue', 'snooze'), 'pause_tenant', 'snooze');
    END IF;
    RETURN QUERY
    WITH asked AS MATERIALIZED (
        SELECT ask.*, EXISTS (
            SELECT FROM forebay.in_flight_jobs AS job
            WHERE job.seq = ask.seq AND job.epoch = ask.epoch FOR UPDATE SKIP LOCKED
        ) AS ours
        FROM unnest(epochs, seqs, endings, messages, delays)
            WITH ORDINALITY AS ask (epoch, seq, ending, message, delay, n)
    ), taken AS (
        DELETE FROM forebay.in_flight_jobs AS job USING asked
        -- With `=`, a plan that was made while the table was small would read all of it.
        WHERE asked.ours AND job.seq BETWEEN asked.seq AND asked.seq
        RETURNING job.*, asked.ending, asked.message, asked.delay, asked.n,
            -- The last error is marked for as long as every attempt since has met an unknown kind.
            CASE WHEN asked.ending = 'unknown_kind' AND job.errors -> -1 -> 'waiting' = 'true'
                 THEN statement_timestamp() - (job.errors -> -1 ->> 'at')::timestamptz
            END AS unknown_for,
            CASE WHEN job.errors -> -1 -> 'waiting' = 'true' THEN job.errors #- '{-1,waiting}'
                 ELSE job.errors
            END AS unmarked,
            (SELECT own.options FROM forebay.kind_policies AS own WHERE own.kind = job.kind) AS policy
    ), excused AS MATERIALIZED (
        SELECT taken.*, allowed, CASE WHEN ending = 'lost' AND attempt >= allowed THEN forebay.is_spared(
            seq, attempt, allowed, run_at, errors, (SELECT count(*) FROM taken WHERE ending = 'lost')
        ) ELSE false END AS spared
        FROM taken, LATERAL (SELECT coalesce(forebay.stated_attempts(max_attempts, options, policy), 12)) AS own (allowed)
    ), timed AS MATERIALIZED (
        SELECT taken.*,
            ending = 'permanent' OR (ending IN ('retry', 'lost') AND attempt >= allowed AND NOT spared)
                OR coalesce(unknown_for >= '24 hours', false) AS spent,
            statement_timestamp() + CASE
                WHEN ending = 'unknown_kind' THEN least(greatest(unknown_for / 4, '2 seconds'), '1 minute')
                WHEN delay IS NULL THEN forebay.backoff(attempt, coalesce(options -> 'backoff', policy -> 'backoff'))
                ELSE make_interval(secs => least(greatest(delay, 0), 3155760000)) -- 100 years
            END AS next_run,
            CASE WHEN ending = 'snooze' OR unknown_for >= '24 hours' THEN unmarked
                 WHEN unknown_for IS NOT NULL THEN errors
                 WHEN ending = 'unknown_kind'
                     THEN jsonb_set(forebay.add_error(errors, attempt, message), '{-1,waiting}', 'true')
                 WHEN ending = 'lost' THEN forebay.add_loss(unmarked, attempt, allowed, spared, message)
                 ELSE forebay.add_error(unmarked, attempt, message)
            END AS history
        FROM excused AS taken
    ), judged AS MATERIALIZED (
        SELECT timed.*, attempt - (spared OR (ending IN ('snooze', 'unknown_kind') AND NOT spent))::integer AS charged,
            CASE WHEN cancelled THEN 'cancelled'
                 WHEN spent OR forebay.deadline(options) <= next_run THEN 'dead'
                 ELSE 'scheduled' END AS fate
        FROM timed
    ), buried AS (
        INSERT INTO forebay.dead_jobs (:columns_but_queue, queue, tenant, run_at, attempt, errors)
        SELECT :columns_but_queue, coalesce(move_to, queue), nullif(tenant, ''), run_at, charged,
            CASE WHEN spent THEN history ELSE forebay.add_expiry(history, charged) END
        FROM judged WHERE fate = 'dead'
    ), waiting AS (
        INSERT INTO forebay.scheduled_jobs (:columns_but_queue, queue, tenant, run_at, attempt, errors)
        SELECT :columns_but_queue, coalesce(move_to, queue), tenant, next_run, charged, history
        FROM judged WHERE fate = 'scheduled'
    ), forgotten AS (
        -- The output of an attempt that did not complete must not pass for the next one's.
        UPDATE forebay.workflow_members SET output = NULL
        WHERE id = ANY (ARRAY(SELECT id FROM judged WHERE fate = 'scheduled' AND options ? 'workflow')) AND output IS NOT NULL
    )
    SELECT n, CASE WHEN fate = 'scheduled' OR options IS NULL THEN fate
                   WHEN fate = 'dead' THEN forebay.conclude(fate, id, kind, options, charged, history)
                   ELSE forebay.conclude(forebay.archive(judged, fate, charged, history), id, kind, options, charged, history) END
    FROM judged
    UNION ALL
    SELECT n, 'locked' FROM asked WHERE NOT ours AND EXISTS (
        SELECT FROM forebay.in_flight_jobs AS job WHERE job.seq = asked.seq AND job.epoch = asked.epoch OFFSET 0
    );
END $$;

-- Stages dead jobs again, with a full set of attempts and no deadline, and returns their ids.
-- A job stays dead if another job has taken its unique key meanwhile, or if it is a member of a
-- workflow that has been cancelled.
CREATE OR REPLACE FUNCTION forebay.retry_dead(VARIADIC ids bigint[]) RETURNS SETOF bigint LANGUAGE plpgsql AS $$
DECLARE
    job forebay.dead_jobs;
    members bigint[] := '{}';
BEGIN
    -- One at a time, so that of two dead jobs with the same unique key only the first is staged.
    FOR job IN SELECT * FROM forebay.dead_jobs WHERE id = ANY (ids) ORDER BY id FOR UPDATE LOOP
        IF job.options ? 'workflow' AND NOT job.options ? 'callback' THEN
            CONTINUE WHEN (SELECT is_cancelled OR forebay.is_requested(id, 'cancel') FROM forebay.workflow_entries
                           WHERE id = (job.options -> 'workflow')::bigint);
        END IF;
        IF job.options ? 'unique_key' THEN
            CONTINUE WHEN (forebay.claim_key(job.id, job.kind, job.options)).holder <> job.id;
        END IF;
        job.options := nullif(job.options - 'expires_at', '{}');
        INSERT INTO forebay.staged_jobs (:job_columns, tenant, errors, laned) OVERRIDING SYSTEM VALUE
        SELECT :job_columns, coalesce(tenant, ''), errors, forebay.has_lane(priority, tenant) FROM (SELECT job.*) AS dead;
        -- This comes second, so that the table's trigger does not take it for the job's end.
        DELETE FROM forebay.dead_jobs WHERE id = job.id;
        IF job.options ? 'workflow' THEN
            members[cardinality(members) + 1] := job.id;
        END IF;
        RETURN NEXT job.id;
    END LOOP;
    PERFORM forebay.mark_members(members, 'pending') WHERE members <> '{}';
END $$;
