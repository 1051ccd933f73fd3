-- A kind's policy, which applies to each of its jobs that does not say otherwise.
--
-- The column `max_attempts` is 12 for a job that gave no number. A job that did ask for 12 has the
-- option `own_attempts`.

-- What the handler of each kind declares, as the last worker to start has told it.
CREATE TABLE forebay.kind_declarations (
    kind text COLLATE "C" PRIMARY KEY,
    options jsonb NOT NULL
);

-- Internal: each kind's stored policy, and behind it what its handler declares.
CREATE VIEW forebay.kind_policies AS
SELECT kind, coalesce(declared.options, '{}') || stored.options AS options
FROM forebay.kind_options AS stored LEFT JOIN forebay.kind_declarations AS declared USING (kind)
UNION ALL
SELECT kind, options FROM forebay.kind_declarations AS declared
WHERE NOT EXISTS (SELECT FROM forebay.kind_options WHERE kind = declared.kind);

-- Internal: the number of attempts that a job or else this policy states, or NULL if neither does.
CREATE FUNCTION forebay.stated_attempts(max_attempts integer, options jsonb, policy jsonb) RETURNS integer
LANGUAGE sql IMMUTABLE AS $$
    SELECT CASE WHEN max_attempts <> 12 OR options ? 'own_attempts' THEN max_attempts
                ELSE (policy -> 'max_attempts')::integer END
$$;

-- Internal: how many attempts a job gets. It has the owner's rights, so that no reader needs a grant.
CREATE FUNCTION forebay.allowed_attempts(job_kind text, max_attempts integer, options jsonb) RETURNS integer
LANGUAGE plpgsql STABLE SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN coalesce(forebay.stated_attempts(max_attempts, options,
        (SELECT own.options FROM forebay.kind_policies AS own WHERE kind = job_kind COLLATE "C")), 12);
END $$;

-- Internal: checks a job's options, and returns them as they are stored, or NULL if it has none.
CREATE FUNCTION forebay.job_options(
    unique_key text DEFAULT NULL, unique_for interval DEFAULT NULL, debounce boolean DEFAULT NULL,
    track_for interval DEFAULT NULL, private boolean DEFAULT NULL, expires_at timestamptz DEFAULT NULL,
    timeout interval DEFAULT NULL, backoff interval DEFAULT NULL, backoff_factor float8 DEFAULT NULL,
    max_backoff interval DEFAULT NULL, max_attempts integer DEFAULT NULL
) RETURNS jsonb LANGUAGE plpgsql AS $$
DECLARE
    unused boolean := forebay.refuse(CASE
        WHEN octet_length(unique_key) NOT BETWEEN 1 AND 256 THEN 'unique_key must be 1 to 256 bytes'
        WHEN unique_key IS NULL AND (debounce OR unique_for IS NOT NULL) THEN 'unique_for and debounce need a unique_key'
        WHEN debounce AND unique_for IS NOT NULL THEN 'unique_for and debounce cannot be used together'
        WHEN forebay.fault(run_at => expires_at) IS NOT NULL THEN 'expires_at must be in the years 1970 to 9999'
    END);
BEGIN
    RETURN nullif(forebay.policy(timeout, backoff, backoff_factor, max_backoff) || jsonb_strip_nulls(jsonb_build_object(
        'unique_key', unique_key, 'unique_for', forebay.seconds('unique_for', unique_for),
        'debounce', nullif(debounce, false), 'private', nullif(private, false),
        'track_for', forebay.seconds('track_for', track_for), 'expires_at', extract(epoch FROM expires_at),
        'own_attempts', nullif(max_attempts = 12, false))), '{}');
END $$;

ALTER FUNCTION forebay.set_kind RENAME TO replaced_set_kind;

-- Replaces a kind's policy. What is not given goes back to its default.
CREATE FUNCTION forebay.set_kind(
    kind text, timeout interval DEFAULT NULL, backoff interval DEFAULT NULL, backoff_factor float8 DEFAULT NULL,
    max_backoff interval DEFAULT NULL, max_attempts integer DEFAULT NULL, track_for interval DEFAULT NULL
) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM forebay.refuse(forebay.fault(kind => coalesce(kind, ''), max_attempts => max_attempts));
    INSERT INTO forebay.kind_options VALUES (kind, forebay.policy(timeout, backoff, backoff_factor, max_backoff)
        || jsonb_strip_nulls(jsonb_build_object('max_attempts', max_attempts,
                                                'track_for', forebay.seconds('track_for', track_for))))
    ON CONFLICT ON CONSTRAINT kind_options_pkey DO UPDATE SET options = excluded.options;
    DELETE FROM forebay.kind_options AS stored WHERE stored.kind = set_kind.kind AND options = '{}' AND sidekiq IS NULL;
END $$;
DO $$ BEGIN PERFORM forebay.finish_replacing('set_kind'); END $$;

-- Internal: stores what a worker's handlers declare, given as an object with a policy for each kind.
-- An empty policy removes the last one. A repeat writes nothing.
CREATE FUNCTION forebay.declare_kinds(policies jsonb) RETURNS void LANGUAGE plpgsql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    given record;
BEGIN
    -- In order, so that two workers that start together cannot deadlock.
    FOR given IN
        SELECT key, value FROM jsonb_each(policies)
        WHERE value <> coalesce((SELECT options FROM forebay.kind_declarations WHERE kind = key COLLATE "C"), '{}')
        ORDER BY key COLLATE "C"
    LOOP
        IF NOT has_function_privilege(coalesce(nullif(current_setting('role'), 'none'), session_user),
                                      'forebay.end_attempts'::regproc::oid, 'EXECUTE') THEN
            RAISE insufficient_privilege USING MESSAGE = 'only a worker may declare kinds';
        END IF;
        INSERT INTO forebay.kind_declarations VALUES (given.key, given.value)
        ON CONFLICT (kind) DO UPDATE SET options = excluded.options;
        DELETE FROM forebay.kind_declarations WHERE kind = given.key AND options = '{}';
    END LOOP;
END $$;

CREATE TYPE forebay.new_record AS (
    id bigint, queue text, kind text, max_attempts integer, priority integer, tenant text, order_key text, enqueued_at timestamptz
);

-- Internal: opens the records of jobs that are tracked because of their kind. A repeat changes nothing.
CREATE FUNCTION forebay.open_records(jobs forebay.new_record[]) RETURNS boolean LANGUAGE plpgsql STRICT SECURITY DEFINER
SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM forebay.require_enqueuer();
    INSERT INTO forebay.records SELECT * FROM unnest(jobs) ON CONFLICT DO NOTHING;
    RETURN true;
END $$;

CREATE OR REPLACE VIEW forebay.tracked_jobs AS
SELECT record.id, record.queue, record.kind, coalesce(record.state, job.state, 'cancelled') AS state,
       coalesce(record.attempt, job.attempt, 0) AS attempt, record.progress,
       CASE WHEN record.state = 'completed' THEN record.output END AS output,
       coalesce(record.errors, job.errors, '[]') AS errors, record.enqueued_at, record.started_at,
       coalesce(record.ended_at, (SELECT died_at FROM forebay.dead_jobs WHERE id = record.id)) AS ended_at
FROM forebay.records AS record
LEFT JOIN LATERAL (
    SELECT state, attempt, errors FROM forebay.job_rows WHERE id = record.id AND options IS NOT NULL LIMIT 1
) AS job ON true
UNION ALL
-- A job that is tracked because of its kind has no record until it is first sent to a worker.
SELECT id, queue, kind, state COLLATE "default", attempt, NULL, NULL, coalesce(errors, '[]'), enqueued_at, NULL,
       (SELECT died_at FROM forebay.dead_jobs WHERE id = job.id)
FROM forebay.job_rows AS job
WHERE state <> 'in_flight' AND (options ? 'track_for') IS NOT TRUE
  AND EXISTS (SELECT FROM forebay.kind_options WHERE options ? 'track_for')
  AND (SELECT own.options ? 'track_for' FROM forebay.kind_options AS own WHERE own.kind = job.kind);

ALTER FUNCTION forebay.take_leases RENAME TO replaced_take_leases;

-- Internal: leases up to `most` of a queue's jobs after the seq `after`. One whose row someone has
-- deleted comes with a NULL id. A repeat takes further jobs; `held_leases` finds those of a lost reply.
CREATE FUNCTION forebay.take_leases(worker text, from_queue text, after bigint, most integer)
RETURNS TABLE (
    seq bigint, id bigint, kind text, attempt integer, max_attempts integer, payload text, headers text,
    options text, run_at timestamptz, epoch bigint, kind_timeout float8, enqueued_at timestamptz, priority integer,
    tenant text, order_key text
) LANGUAGE plpgsql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off
SET enable_hashjoin = off SET enable_mergejoin = off SET plan_cache_mode = force_generic_plan
AS $$
#variable_conflict use_column
DECLARE
    ends timestamptz := clock_timestamp() + (SELECT lease FROM forebay.queues WHERE queue = from_queue);
    has_policies boolean := EXISTS (SELECT FROM forebay.kind_options);
BEGIN
    RETURN QUERY
    WITH taken AS (
        UPDATE forebay.leases SET holder = worker, until = ends
        WHERE ctid = ANY (ARRAY(
            SELECT ctid FROM forebay.leases WHERE queue = from_queue AND seq > after AND holder IS NULL
            ORDER BY seq LIMIT most FOR UPDATE SKIP LOCKED))
        RETURNING seq, epoch
    )
    SELECT taken.seq, id, kind::text, attempt, forebay.stated_attempts(max_attempts, options, policy),
           CASE WHEN options ? 'private' THEN 'null' ELSE forebay.payload_of(payload, options)::text END, headers::text,
           options::text, run_at, taken.epoch,
           (policy -> 'timeout')::float8, enqueued_at, priority, nullif(tenant, '')::text, order_key::text
    FROM taken LEFT JOIN LATERAL (SELECT * FROM forebay.in_flight_jobs WHERE seq = taken.seq OFFSET 0) AS job ON true
    LEFT JOIN LATERAL (
        SELECT options FROM forebay.kind_options WHERE has_policies AND kind = job.kind OFFSET 0
    ) AS stored (policy) ON true;
END $$;
DO $$ BEGIN PERFORM forebay.finish_replacing('take_leases'); END $$;
