-- The way in.

-- Internal: takes a job's unique key for it, unless another job holds it. Returns the holder.
-- It waits for a transaction that has taken the key, and holds no lock on a key that is refused.
CREATE FUNCTION forebay.claim_key(job bigint, job_kind text, options jsonb, OUT holder bigint, OUT debounces boolean)
LANGUAGE plpgsql AS $$
DECLARE
    job_key text := options ->> 'unique_key';
    seen xid;
    is_held boolean;
BEGIN
    LOOP
        INSERT INTO forebay.unique_keys VALUES (job_kind, job_key, job, options ? 'debounce') ON CONFLICT DO NOTHING;
        EXIT WHEN FOUND;
        SELECT own.job_id, own.debounce, own.xmin, own.held_until > clock_timestamp() OR EXISTS (
            SELECT FROM forebay.job_rows AS holding WHERE id = own.job_id AND holding.options IS NOT NULL AND state <> 'dead'
                AND (NOT own.debounce OR (state <> 'in_flight' AND attempt = 0)))
        INTO holder, debounces, seen, is_held
        FROM forebay.unique_keys AS own WHERE kind = job_kind AND key = job_key;
        IF is_held AND holder <> job THEN
            RETURN;
        END IF;
        -- Not an UPDATE, whose losers would keep the winner's row locked.
        DELETE FROM forebay.unique_keys AS own WHERE kind = job_kind AND key = job_key AND own.xmin = seen;
    END LOOP;
    holder := job;
END $$;

-- Internal: stages a checked job that has a unique key or is tracked.
CREATE FUNCTION forebay.stage(
    queue text, kind text, payload jsonb, headers jsonb, run_at timestamptz, max_attempts integer, priority integer,
    tenant text, order_key text, options jsonb, OUT id bigint, OUT duplicate boolean
) LANGUAGE plpgsql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET jit = off
AS $$
DECLARE
    claim record;
    old record;
BEGIN
    id := nextval('forebay.staged_jobs_id_seq');
    duplicate := false;
    WHILE options ? 'unique_key' LOOP
        claim := forebay.claim_key(id, kind, options);
        EXIT WHEN claim.holder = id;
        IF NOT (claim.debounces AND options ? 'debounce') THEN
            SELECT claim.holder, true INTO id, duplicate;
            RETURN;
        END IF;
        -- The waiting job is staged anew. If it has just moved, the next round finds out where to.
        DELETE FROM forebay.staged_jobs AS job WHERE job.id = claim.holder AND attempt = 0 RETURNING * INTO old;
        IF NOT FOUND THEN
            DELETE FROM forebay.scheduled_jobs AS job WHERE job.id = claim.holder AND attempt = 0 RETURNING * INTO old;
            CONTINUE WHEN NOT FOUND;
        END IF;
        SELECT old.id, true, old.queue, old.max_attempts, old.priority, old.tenant, old.order_key,
               (old.options - 'expires_at') || options
        INTO id, duplicate, queue, max_attempts, priority, tenant, order_key, options;
        EXIT;
    END LOOP;

    INSERT INTO forebay.staged_jobs
        (id, queue, kind, payload, headers, run_at, max_attempts, priority, tenant, order_key, options, payload_bytes,
         laned)
    OVERRIDING SYSTEM VALUE VALUES
        (id, queue, kind, payload, headers, run_at, max_attempts, priority, tenant, order_key, options,
         octet_length(payload::text), forebay.has_lane(priority, tenant));
    IF options ? 'track_for' THEN
        INSERT INTO forebay.records VALUES (id, queue, kind, max_attempts, priority, tenant, order_key)
        ON CONFLICT DO NOTHING;
    END IF;
END $$;

-- Internal: what is wrong with a payload of this size, or NULL.
CREATE FUNCTION forebay.size_fault(bytes integer) RETURNS text LANGUAGE sql IMMUTABLE AS $$
    SELECT CASE WHEN bytes IS NULL THEN 'payload must not be NULL'
                WHEN bytes > 1048576 THEN 'payload must be at most 1048576 bytes of JSON, but is ' || bytes::text END
$$;

-- Enqueues a job. If another holds its unique key, `id` is that one's and `duplicate` is true.
CREATE FUNCTION forebay.try_enqueue(
    kind text, payload jsonb DEFAULT '{}', queue text DEFAULT NULL, run_at timestamptz DEFAULT NULL,
    max_attempts integer DEFAULT NULL, headers jsonb DEFAULT NULL,
    priority integer DEFAULT NULL, tenant text DEFAULT NULL, order_key text DEFAULT NULL,
    unique_key text DEFAULT NULL, unique_for interval DEFAULT NULL, debounce boolean DEFAULT NULL,
    track_for interval DEFAULT NULL, private boolean DEFAULT NULL, expires_at timestamptz DEFAULT NULL,
    timeout interval DEFAULT NULL, backoff interval DEFAULT NULL, backoff_factor float8 DEFAULT NULL,
    max_backoff interval DEFAULT NULL, OUT id bigint, OUT duplicate boolean
) LANGUAGE plpgsql AS $$
DECLARE
    bytes integer := octet_length(payload::text);
    options jsonb;
BEGIN
    duplicate := forebay.refuse(coalesce(
        CASE WHEN kind IS NULL THEN 'kind must not be NULL' END, forebay.size_fault(bytes),
        forebay.fault(queue, kind, headers, run_at, max_attempts, priority, tenant, order_key))) IS NOT NULL;
    IF num_nonnulls(unique_key, unique_for, debounce, track_for, private, expires_at, timeout, backoff,
                    backoff_factor, max_backoff) > 0 THEN
        PERFORM forebay.refuse(CASE
            WHEN octet_length(unique_key) NOT BETWEEN 1 AND 256 THEN 'unique_key must be 1 to 256 bytes'
            WHEN unique_key IS NULL AND (debounce OR unique_for IS NOT NULL)
                THEN 'unique_for and debounce need a unique_key'
            WHEN debounce AND unique_for IS NOT NULL THEN 'unique_for and debounce cannot be used together'
            WHEN forebay.fault(run_at => expires_at) IS NOT NULL THEN 'expires_at must be in the years 1970 to 9999'
        END);
        options := nullif(forebay.policy(timeout, backoff, backoff_factor, max_backoff) || jsonb_strip_nulls(
            jsonb_build_object('unique_key', unique_key, 'unique_for', forebay.seconds('unique_for', unique_for),
                               'debounce', nullif(debounce, false), 'private', nullif(private, false),
                               'track_for', forebay.seconds('track_for', track_for),
                               'expires_at', extract(epoch FROM expires_at))), '{}');
    END IF;
    IF num_nonnulls(order_key, options) > 0 THEN
        PERFORM forebay.refuse(forebay.ack_fault(coalesce(queue, 'default'), forebay.needs_ack(order_key, options)));
        IF options ?| '{unique_key,track_for}' THEN
            SELECT * INTO id, duplicate FROM forebay.stage(
                coalesce(queue, 'default'), kind, payload, headers, coalesce(run_at, statement_timestamp()),
                coalesce(max_attempts, 12), coalesce(priority, 0), coalesce(tenant, ''), order_key, options);
            RETURN;
        END IF;
    END IF;
    INSERT INTO forebay.staged_jobs AS job
        (queue, kind, payload, headers, run_at, max_attempts, priority, tenant, order_key, options, payload_bytes, laned)
    VALUES (coalesce(queue, 'default'), kind, payload, headers, coalesce(run_at, statement_timestamp()),
            coalesce(max_attempts, 12), coalesce(priority, 0), coalesce(tenant, ''), order_key, options, bytes,
            forebay.has_lane(priority, tenant))
    RETURNING job.id INTO id;
END $$;

-- The same, for callers who need only the id.
CREATE FUNCTION forebay.enqueue(
    kind text, payload jsonb DEFAULT '{}', queue text DEFAULT NULL, run_at timestamptz DEFAULT NULL,
    max_attempts integer DEFAULT NULL, headers jsonb DEFAULT NULL,
    priority integer DEFAULT NULL, tenant text DEFAULT NULL, order_key text DEFAULT NULL,
    unique_key text DEFAULT NULL, unique_for interval DEFAULT NULL, debounce boolean DEFAULT NULL,
    track_for interval DEFAULT NULL, private boolean DEFAULT NULL, expires_at timestamptz DEFAULT NULL,
    timeout interval DEFAULT NULL, backoff interval DEFAULT NULL, backoff_factor float8 DEFAULT NULL,
    max_backoff interval DEFAULT NULL
) RETURNS bigint LANGUAGE sql AS $$
    SELECT (forebay.try_enqueue(kind, payload, queue, run_at, max_attempts, headers, priority, tenant, order_key,
        unique_key, unique_for, debounce, track_for, private, expires_at, timeout, backoff, backoff_factor,
        max_backoff)).id
$$;

REVOKE EXECUTE ON FUNCTION forebay.stage FROM PUBLIC;
