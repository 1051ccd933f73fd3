-- The ways an attempt ends without success.

-- How long a kind's jobs may run, and how they wait to retry. A job's own options come first.
CREATE TABLE forebay.kind_options (
    kind text COLLATE "C" PRIMARY KEY,
    options jsonb NOT NULL
);

CREATE VIEW forebay.kinds AS
SELECT kind, make_interval(secs => (options -> 'timeout')::float8) AS timeout,
       make_interval(secs => (options -> 'backoff' -> 0)::float8) AS backoff,
       (options -> 'backoff' -> 1)::float8 AS backoff_factor,
       make_interval(secs => (options -> 'backoff' -> 2)::float8) AS max_backoff
FROM forebay.kind_options;
CREATE TRIGGER guard INSTEAD OF INSERT OR UPDATE OR DELETE ON forebay.kinds FOR EACH ROW
    EXECUTE FUNCTION forebay.guard_view('set_kind');

-- Internal: a span in seconds, if it is from a millisecond to a year.
CREATE FUNCTION forebay.seconds(name text, span interval) RETURNS float8 LANGUAGE plpgsql STRICT AS $$
BEGIN
    IF extract(epoch FROM span) NOT BETWEEN 0.001 AND 365 * 86400 THEN
        PERFORM forebay.refuse(name || ' must be from 1 millisecond to 365 days');
    END IF;
    RETURN extract(epoch FROM span);
END $$;

-- Internal: the `timeout` and `backoff` options, as far as they are given.
CREATE FUNCTION forebay.policy(timeout interval, backoff interval, backoff_factor float8, max_backoff interval)
RETURNS jsonb LANGUAGE plpgsql AS $$
DECLARE
    first float8 := coalesce(forebay.seconds('backoff', backoff), least(extract(epoch FROM max_backoff), 2));
    longest float8 := coalesce(forebay.seconds('max_backoff', max_backoff), greatest(first, 3600));
BEGIN
    PERFORM forebay.refuse(CASE WHEN backoff_factor NOT BETWEEN 1 AND 100 THEN 'backoff_factor must be from 1 to 100'
                                WHEN longest < first THEN 'max_backoff must be at least backoff' END);
    RETURN jsonb_strip_nulls(jsonb_build_object(
        'timeout', forebay.seconds('timeout', timeout),
        'backoff', CASE WHEN num_nonnulls(backoff, backoff_factor, max_backoff) > 0
                        THEN ARRAY[first, coalesce(backoff_factor, 3), longest] END));
END $$;

-- Replaces a kind's policy. What is not given goes back to its default.
CREATE FUNCTION forebay.set_kind(
    kind text, timeout interval DEFAULT NULL, backoff interval DEFAULT NULL, backoff_factor float8 DEFAULT NULL,
    max_backoff interval DEFAULT NULL
) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    policy jsonb := forebay.policy(timeout, backoff, backoff_factor, max_backoff);
BEGIN
    PERFORM forebay.refuse(forebay.fault(kind => coalesce(kind, ''))), forebay.ring('settings');
    IF policy = '{}' THEN
        DELETE FROM forebay.kind_options AS stored WHERE stored.kind = set_kind.kind;
    ELSE
        INSERT INTO forebay.kind_options VALUES (kind, policy)
        ON CONFLICT ON CONSTRAINT kind_options_pkey DO UPDATE SET options = policy;
    END IF;
END $$;

-- Internal: the wait after a failed attempt. It starts at `first`, grows by `factor`, and gets up
-- to half as much again at random. It stops growing short of `longest`, to leave room for that.
CREATE FUNCTION forebay.backoff(attempt integer, policy jsonb DEFAULT NULL) RETURNS interval
LANGUAGE plpgsql VOLATILE AS $$
DECLARE
    first float8 := coalesce((policy -> 0)::float8, 2);
    factor float8 := coalesce((policy -> 1)::float8, 3);
    longest float8 := coalesce((policy -> 2)::float8, 3600);
    -- By logarithms, so that no attempt number overflows.
    grown float8 := first * exp(least(ln(factor) * (greatest(attempt, 1) - 1), 50));
BEGIN
    RETURN make_interval(secs => least(least(grown, greatest(longest / 1.5, first)) * (1 + random() / 2), longest));
END $$;

-- A job's history with one more error: the latest 100, of 2,000 characters each.
CREATE FUNCTION forebay.add_error(errors jsonb, attempt integer, error text) RETURNS jsonb
LANGUAGE sql STABLE AS $$
    SELECT CASE WHEN jsonb_typeof(errors) IS DISTINCT FROM 'array' THEN '[]'
                WHEN jsonb_array_length(errors) >= 100 THEN errors - 0
                ELSE errors END
        || jsonb_build_object('attempt', attempt, 'at', statement_timestamp(), 'error', left(error, 2000))
$$;

-- Internal: a history as arrays, with times in Unix seconds.
CREATE FUNCTION forebay.history(errors jsonb)
RETURNS TABLE (error_attempts integer[], error_messages text[], error_times float8[]) LANGUAGE sql STABLE AS $$
    SELECT coalesce(array_agg(attempt), '{}'), coalesce(array_agg(error), '{}'),
           coalesce(array_agg(extract(epoch FROM at)::float8), '{}')
    FROM jsonb_to_recordset(errors) AS entry (attempt integer, at timestamptz, error text)
$$;

CREATE FUNCTION forebay.add_expiry(errors jsonb, attempt integer) RETURNS jsonb LANGUAGE sql STABLE AS $$
    SELECT forebay.add_error(errors, attempt, 'expired: it could not start before its deadline')
$$;

CREATE FUNCTION forebay.deadline(options jsonb) RETURNS timestamptz LANGUAGE sql IMMUTABLE AS $$
    SELECT to_timestamp((options -> 'expires_at')::float8)
$$;

-- Internal: for a commit that an acknowledgement follows. If it were lost, that would read as success.
CREATE FUNCTION forebay.commit_durably() RETURNS text LANGUAGE sql AS $$
    SELECT CASE WHEN current_setting('synchronous_commit') = 'off'
                THEN set_config('synchronous_commit', 'on', true) END
$$;

-- Internal: ends a batch of attempts, each named by its entry id, with one of these endings.
--   retry         charged; waits for the given delay or the backoff; dead when out of attempts
--   permanent     dead now
--   snooze        uncharged; waits for the given delay
--   unknown_kind  uncharged; waits a quarter of the time it has been unknown; dead after a day
-- A cancelled job ends as `cancelled`, and one that could not start again by its deadline is dead.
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
    PERFORM forebay.commit_durably();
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
            END AS unmarked
    ), timed AS MATERIALIZED (
        SELECT taken.*,
            ending = 'permanent' OR (ending = 'retry' AND attempt >= max_attempts)
                OR coalesce(unknown_for >= '24 hours', false) AS spent,
            statement_timestamp() + CASE
                WHEN ending = 'unknown_kind' THEN least(greatest(unknown_for / 4, '2 seconds'), '1 minute')
                WHEN delay IS NULL THEN forebay.backoff(attempt, coalesce(options -> 'backoff',
                    (SELECT own.options -> 'backoff' FROM forebay.kind_options AS own WHERE own.kind = taken.kind)))
                ELSE make_interval(secs => least(greatest(delay, 0), 3155760000)) -- 100 years
            END AS next_run,
            CASE WHEN ending = 'snooze' OR unknown_for >= '24 hours' THEN unmarked
                 WHEN unknown_for IS NOT NULL THEN errors
                 WHEN ending = 'unknown_kind'
                     THEN jsonb_set(forebay.add_error(errors, attempt, message), '{-1,waiting}', 'true')
                 ELSE forebay.add_error(unmarked, attempt, message)
            END AS history
        FROM taken
    ), judged AS MATERIALIZED (
        SELECT timed.*, attempt - (ending IN ('snooze', 'unknown_kind') AND NOT spent)::integer AS charged,
            CASE WHEN cancelled THEN 'cancelled'
                 WHEN spent OR forebay.deadline(options) <= next_run THEN 'dead'
                 ELSE 'scheduled' END AS fate
        FROM timed
    ), buried AS (
        INSERT INTO forebay.dead_jobs (id, queue, kind, payload, headers, max_attempts, priority, tenant, order_key,
            options, enqueued_at, payload_bytes, run_at, attempt, errors)
        SELECT id, queue, kind, payload, headers, max_attempts, priority, nullif(tenant, ''), order_key,
            options, enqueued_at, payload_bytes, run_at, charged,
            CASE WHEN spent THEN history ELSE forebay.add_expiry(history, charged) END
        FROM judged WHERE fate = 'dead'
    ), waiting AS (
        INSERT INTO forebay.scheduled_jobs (id, queue, kind, payload, headers, max_attempts, priority, tenant, order_key,
            options, enqueued_at, payload_bytes, run_at, attempt, errors)
        SELECT id, queue, kind, payload, headers, max_attempts, priority, tenant, order_key,
            options, enqueued_at, payload_bytes, next_run, charged, history
        FROM judged WHERE fate = 'scheduled'
    )
    SELECT n, CASE WHEN fate = 'scheduled' OR options IS NULL THEN fate
                   ELSE forebay.conclude(fate, id, kind, options, charged, history) END
    FROM judged
    UNION ALL
    SELECT n, 'locked' FROM asked WHERE NOT ours AND EXISTS (
        SELECT FROM forebay.in_flight_jobs AS job WHERE job.seq = asked.seq AND job.epoch = asked.epoch OFFSET 0
    );
END $$;

REVOKE EXECUTE ON FUNCTION forebay.end_attempts FROM PUBLIC;
