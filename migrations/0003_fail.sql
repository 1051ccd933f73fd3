-- The ways an attempt ends without success.

-- The wait after a failed attempt: 2 s, tripling, plus up to half as much again, at most an hour.
CREATE FUNCTION forebay.backoff(attempt integer) RETURNS interval LANGUAGE sql VOLATILE AS $$
    SELECT make_interval(secs =>
        least(2 * 3::float8 ^ (least(greatest(attempt, 1), 16) - 1), 2400) * (1 + random() / 2))
$$;

-- A job's history with one more error: the latest 100, of 2,000 characters each.
CREATE FUNCTION forebay.add_error(errors jsonb, attempt integer, error text) RETURNS jsonb
LANGUAGE sql STABLE AS $$
    SELECT CASE WHEN jsonb_typeof(errors) IS DISTINCT FROM 'array' THEN '[]'
                WHEN jsonb_array_length(errors) >= 100 THEN errors - 0
                ELSE errors END
        || jsonb_build_object('attempt', attempt, 'at', statement_timestamp(), 'error', left(error, 2000))
$$;

-- Internal: ends a batch of attempts, each named by its entry id, with one of these endings.
--   retry         charged; waits for the given delay or the backoff; dead when out of attempts
--   permanent     dead now
--   snooze        uncharged; waits for the given delay
--   unknown_kind  uncharged; waits a quarter of the time it has been unknown; dead after a day
-- Returns the position and new state of each attempt that still had a row. `locked` means that
-- another transaction holds the row: do not acknowledge, and ask again. A repeat returns nothing.
CREATE FUNCTION forebay.end_attempts(
    epochs bigint[], seqs bigint[], endings text[], messages text[], delays float8[]
) RETURNS TABLE (place bigint, state text) LANGUAGE plpgsql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp
-- The table swings between empty and full, so its statistics must not choose the plan.
SET enable_seqscan = off SET enable_hashjoin = off SET enable_mergejoin = off SET jit = off
SET plan_cache_mode = force_generic_plan
AS $$
BEGIN
    -- The caller acknowledges next. If this commit were lost, that would read as success.
    IF current_setting('synchronous_commit') = 'off' THEN
        PERFORM set_config('synchronous_commit', 'on', true);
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
        WHERE asked.ours AND job.seq = asked.seq
        RETURNING job.*, asked.ending, asked.message, asked.delay, asked.n,
            -- The last error is marked for as long as every attempt since has met an unknown kind.
            CASE WHEN asked.ending = 'unknown_kind' AND job.errors -> -1 -> 'waiting' = 'true'
                 THEN statement_timestamp() - (job.errors -> -1 ->> 'at')::timestamptz
            END AS unknown_for,
            CASE WHEN job.errors -> -1 -> 'waiting' = 'true' THEN job.errors #- '{-1,waiting}'
                 ELSE job.errors
            END AS unmarked
    ), judged AS MATERIALIZED (
        SELECT taken.*,
            ending = 'permanent' OR (ending = 'retry' AND attempt >= max_attempts)
                OR coalesce(unknown_for >= '24 hours', false) AS dies,
            CASE WHEN ending = 'snooze' OR unknown_for >= '24 hours' THEN unmarked
                 WHEN unknown_for IS NOT NULL THEN errors
                 WHEN ending = 'unknown_kind'
                     THEN jsonb_set(forebay.add_error(errors, attempt, message), '{-1,waiting}', 'true')
                 ELSE forebay.add_error(unmarked, attempt, message)
            END AS history
        FROM taken
    ), buried AS (
        INSERT INTO forebay.dead_jobs (id, queue, kind, payload, headers, max_attempts, attempt, errors, enqueued_at)
        SELECT id, queue, kind, payload, headers, max_attempts, attempt, history, enqueued_at
        FROM judged WHERE dies
    ), waiting AS (
        INSERT INTO forebay.scheduled_jobs
            (id, queue, kind, payload, headers, run_at, max_attempts, attempt, errors, enqueued_at, payload_bytes)
        SELECT id, queue, kind, payload, headers,
            statement_timestamp() + CASE
                WHEN ending = 'unknown_kind' THEN least(greatest(unknown_for / 4, '2 seconds'), '1 minute')
                WHEN delay IS NULL THEN forebay.backoff(attempt)
                ELSE make_interval(secs => least(greatest(delay, 0), 3155760000)) -- 100 years
            END,
            max_attempts, attempt - (ending <> 'retry')::integer, history, enqueued_at, payload_bytes
        FROM judged WHERE NOT dies
    )
    SELECT n, CASE WHEN dies THEN 'dead' ELSE 'scheduled' END FROM judged
    UNION ALL
    SELECT n, 'locked' FROM asked WHERE NOT ours AND EXISTS (
        SELECT FROM forebay.in_flight_jobs AS job WHERE job.seq = asked.seq AND job.epoch = asked.epoch
    );
END $$;

-- Fails one attempt, for a worker without a Forebay library: call it, commit, and then XACK.
-- Returns `scheduled`, `dead`, or `lease_lost` if the attempt had already ended.
CREATE FUNCTION forebay.fail(
    job_id bigint, entry_id text, error text, permanent boolean DEFAULT false, retry_in interval DEFAULT NULL
) RETURNS text LANGUAGE plpgsql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET jit = off
AS $$
DECLARE
    entry bigint[] := regexp_match(entry_id, '^([0-9]{1,18})-([0-9]{1,18})$');
    owner bigint;
BEGIN
    IF entry IS NULL THEN
        RAISE invalid_parameter_value USING MESSAGE = 'entry_id must be a stream entry id, such as 1700000000-42';
    END IF;
    SELECT id INTO owner FROM forebay.in_flight_jobs WHERE seq = entry[2] AND epoch = entry[1] FOR UPDATE;
    IF NOT FOUND THEN
        RETURN 'lease_lost';
    ELSIF owner IS DISTINCT FROM job_id THEN
        -- Not `lease_lost`: the caller would acknowledge, and the failure would count as success.
        RAISE invalid_parameter_value USING MESSAGE =
            format('job_id must be %s, the id field of entry %s', owner, entry_id);
    END IF;
    RETURN (SELECT state FROM forebay.end_attempts(
        entry[1:1], entry[2:2], ARRAY[CASE WHEN permanent THEN 'permanent' ELSE 'retry' END],
        ARRAY[coalesce(error, 'failed')], ARRAY[extract(epoch FROM retry_in)::float8]));
END $$;

REVOKE EXECUTE ON FUNCTION forebay.end_attempts, forebay.fail FROM PUBLIC;

INSERT INTO forebay.migrations (version) VALUES (3);
