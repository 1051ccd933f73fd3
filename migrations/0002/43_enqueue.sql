-- The way in.

-- Internal: the first of a job's features that needs an acknowledgement, or NULL.
CREATE OR REPLACE FUNCTION forebay.needs_ack(order_key text, options jsonb) RETURNS text LANGUAGE sql IMMUTABLE AS $$
    SELECT CASE
        WHEN order_key IS NOT NULL THEN 'order_key'
        WHEN options IS NULL THEN NULL
        WHEN options ? 'workflow' AND NOT options ? 'callback' THEN 'a member of a workflow'
        WHEN options ? 'unique_key' AND NOT options ?| '{unique_for,debounce}' THEN 'unique_key without unique_for'
        WHEN options ? 'track_for' AND NOT options ? 'tracked_by_kind' THEN 'track_for'
        WHEN options ? 'private' THEN 'private'
        WHEN options ? 'timeout' THEN 'timeout'
        WHEN options ? 'backoff' THEN 'backoff'
    END
$$;

-- Internal: stages a checked job that has a unique key or is tracked.
CREATE OR REPLACE FUNCTION forebay.stage(
    queue text, kind text, payload jsonb, headers jsonb, run_at timestamptz, max_attempts integer, priority integer,
    tenant text, order_key text, options jsonb, OUT id bigint, OUT duplicate boolean
) LANGUAGE plpgsql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET jit = off
AS $$
DECLARE
    claim record;
    old record;
    place bigint;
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
        -- A transaction keeps every version of a row that it replaces, and steps over them all at each look-up.
        -- So one that repeats itself, as a trigger does for each row of one parent, writes the job only once.
        PERFORM forebay.announce() FROM forebay.staged_jobs AS job
        WHERE job.id = claim.holder AND attempt = 0 AND enqueued_at >= least(now(), statement_timestamp())
          AND job.run_at = CASE WHEN stage.run_at <= statement_timestamp() THEN least(stage.run_at, job.run_at) ELSE stage.run_at END
          AND (forebay.payload_of(job.payload, job.options)::text, job.headers::text, job.options) IS NOT DISTINCT FROM
              (stage.payload::text, stage.headers::text, (job.options - 'expires_at') || (stage.options - 'own_attempts'))
        FOR UPDATE;
        IF FOUND THEN
            SELECT claim.holder, true INTO id, duplicate;
            RETURN;
        END IF;
        -- The waiting job is staged anew. If it has just moved, the next round finds out where to.
        DELETE FROM forebay.staged_jobs AS job WHERE job.id = claim.holder AND attempt = 0 RETURNING * INTO old;
        IF FOUND THEN
            -- It keeps its place in the queue, or a stream of duplicates would keep it at the back for ever.
            place := old.xid;
            run_at := CASE WHEN run_at <= statement_timestamp() THEN least(run_at, old.run_at) ELSE run_at END;
        ELSE
            DELETE FROM forebay.scheduled_jobs AS job WHERE job.id = claim.holder AND attempt = 0 RETURNING * INTO old;
            CONTINUE WHEN NOT FOUND;
        END IF;
        SELECT old.id, true, old.queue, old.max_attempts, old.priority, old.tenant, old.order_key,
               (old.options - '{expires_at,payload_key}'::text[]) || (options - 'own_attempts')
        INTO id, duplicate, queue, max_attempts, priority, tenant, order_key, options;
        IF old.options ? 'payload_key' THEN
            PERFORM forebay.delete_payloads(ARRAY[forebay.payload_key(old.options)]);
        END IF;
        EXIT;
    END LOOP;

    INSERT INTO forebay.staged_jobs
        (id, queue, kind, payload, headers, run_at, max_attempts, priority, tenant, order_key, options, payload_bytes,
         laned, xid)
    OVERRIDING SYSTEM VALUE VALUES
        (id, queue, kind, payload, headers, run_at, max_attempts, priority, tenant, order_key, options,
         octet_length(payload::text), forebay.has_lane(priority, tenant), least(place, forebay.announce()));
    IF options ? 'track_for' THEN
        INSERT INTO forebay.records VALUES (id, queue, kind, max_attempts, priority, tenant, order_key)
        ON CONFLICT DO NOTHING;
    END IF;
END $$;

ALTER FUNCTION forebay.enqueue RENAME TO replaced_enqueue;
ALTER FUNCTION forebay.try_enqueue RENAME TO replaced_try_enqueue;

-- Enqueues a job. If another holds its unique key, `id` is that one's and `duplicate` is true.
CREATE FUNCTION forebay.try_enqueue(
    kind text, payload jsonb DEFAULT '{}', queue text DEFAULT NULL, run_at timestamptz DEFAULT NULL,
    max_attempts integer DEFAULT NULL, headers jsonb DEFAULT NULL,
    priority integer DEFAULT NULL, tenant text DEFAULT NULL, order_key text DEFAULT NULL,
    unique_key text DEFAULT NULL, unique_for interval DEFAULT NULL, debounce boolean DEFAULT NULL,
    track_for interval DEFAULT NULL, private boolean DEFAULT NULL, expires_at timestamptz DEFAULT NULL,
    timeout interval DEFAULT NULL, backoff interval DEFAULT NULL, backoff_factor float8 DEFAULT NULL,
    max_backoff interval DEFAULT NULL, workflow bigint DEFAULT NULL, depends_on bigint[] DEFAULT NULL,
    even_if_failed boolean DEFAULT NULL, callback text DEFAULT NULL, delay interval DEFAULT NULL,
    OUT id bigint, OUT duplicate boolean
) LANGUAGE plpgsql AS $$
DECLARE
    bytes integer := octet_length(payload::text);
    options jsonb;
BEGIN
    duplicate := forebay.refuse(coalesce(
        CASE WHEN kind IS NULL THEN 'kind must not be NULL' END, forebay.size_fault(bytes), forebay.depth_fault(payload, bytes),
        forebay.fault(queue, kind, headers, run_at, max_attempts, priority, tenant, order_key))) IS NOT NULL;
    IF max_attempts = 12 OR num_nonnulls(unique_key, unique_for, debounce, track_for, private, expires_at, timeout, backoff,
                                         backoff_factor, max_backoff, depends_on, even_if_failed, callback, delay) > 0 THEN
        duplicate := forebay.refuse(CASE
            WHEN delay IS NOT NULL AND run_at IS NOT NULL THEN 'delay and run_at cannot be used together'
            WHEN extract(epoch FROM delay) NOT BETWEEN 0 AND 36525 * 86400::bigint THEN 'delay must be from 0 to 100 years'
            WHEN workflow IS NULL AND (cardinality(depends_on) > 0 OR even_if_failed OR callback IS NOT NULL)
                THEN 'depends_on, even_if_failed and callback need a workflow'
        END) IS NOT NULL;
        run_at := coalesce(run_at, statement_timestamp() + delay);
        options := forebay.job_options(unique_key, unique_for, debounce, track_for, private, expires_at, timeout, backoff,
                                       backoff_factor, max_backoff, max_attempts);
        IF even_if_failed OR callback IS NOT NULL THEN
            options := coalesce(options, '{}') || jsonb_strip_nulls(
                jsonb_build_object('even_if_failed', nullif(even_if_failed, false), 'callback', callback));
        END IF;
    END IF;
    IF num_nonnulls(order_key, options, workflow) > 0 THEN
        PERFORM forebay.refuse(forebay.ack_fault(coalesce(queue, 'default'), forebay.needs_ack(order_key, options)));
        IF workflow IS NOT NULL THEN
            SELECT ids[1], duplicates[1] INTO id, duplicate FROM forebay.stage_members(workflow, ARRAY[(
                coalesce(queue, 'default'), kind, payload, bytes, headers, coalesce(run_at, statement_timestamp()),
                coalesce(max_attempts, 12), coalesce(priority, 0), coalesce(tenant, ''), order_key, options, depends_on
            )::forebay.new_member]);
            RETURN;
        ELSIF options ?| '{unique_key,track_for}' THEN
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

-- The same, for callers who need only the id. A body in plain SQL would be parsed again for every
-- statement that is not prepared.
CREATE FUNCTION forebay.enqueue(
    kind text, payload jsonb DEFAULT '{}', queue text DEFAULT NULL, run_at timestamptz DEFAULT NULL,
    max_attempts integer DEFAULT NULL, headers jsonb DEFAULT NULL,
    priority integer DEFAULT NULL, tenant text DEFAULT NULL, order_key text DEFAULT NULL,
    unique_key text DEFAULT NULL, unique_for interval DEFAULT NULL, debounce boolean DEFAULT NULL,
    track_for interval DEFAULT NULL, private boolean DEFAULT NULL, expires_at timestamptz DEFAULT NULL,
    timeout interval DEFAULT NULL, backoff interval DEFAULT NULL, backoff_factor float8 DEFAULT NULL,
    max_backoff interval DEFAULT NULL, workflow bigint DEFAULT NULL, depends_on bigint[] DEFAULT NULL,
    even_if_failed boolean DEFAULT NULL, callback text DEFAULT NULL, delay interval DEFAULT NULL
) RETURNS bigint LANGUAGE plpgsql AS $$
DECLARE
    bytes integer := octet_length(payload::text);
    job_id bigint;
BEGIN
    -- Postgres sets each expression up again in every transaction, so a job with no options skips theirs.
    -- `try_enqueue` takes every other job, and raises every error.
    IF num_nonnulls(run_at, max_attempts, headers, priority, tenant, order_key, unique_key, unique_for, debounce, track_for,
                    private, expires_at, timeout, backoff, backoff_factor, max_backoff, workflow, depends_on,
                    even_if_failed, callback, delay) = 0
        AND kind IS NOT NULL AND forebay.fault(queue, kind) IS NULL
        AND forebay.size_fault(bytes) IS NULL AND forebay.depth_fault(payload, bytes) IS NULL
    THEN
        INSERT INTO forebay.staged_jobs (queue, kind, payload, payload_bytes, laned)
        VALUES (coalesce(queue, 'default'), kind, payload, bytes, false) RETURNING id INTO job_id;
        RETURN job_id;
    END IF;
    RETURN (forebay.try_enqueue(kind, payload, queue, run_at, max_attempts, headers, priority, tenant, order_key,
        unique_key, unique_for, debounce, track_for, private, expires_at, timeout, backoff, backoff_factor,
        max_backoff, workflow, depends_on, even_if_failed, callback, delay)).id;
END $$;

DO $$ BEGIN PERFORM forebay.finish_replacing('enqueue'), forebay.finish_replacing('try_enqueue'); END $$;
