-- Topics: publishing an event stages one job for each subscription that matches it.
--
-- Publishing refuses no event on account of a subscription, since a producer does not know its consumers.
-- So the limits of events and subscriptions add up to less than a job's, and a job that its queue cannot
-- take is staged all the same. The leader then buries it, with the reason. For the same reason a subscription has no unique
-- key: all of its publishers would lock that one key, and could deadlock.

-- Internal: the paths to the fields that a payload must have exactly as this filter has them, as the text
-- of a JSON array. It keeps only a few short ones, so that it fits in an index.
CREATE FUNCTION forebay.filter_paths(filter jsonb) RETURNS text LANGUAGE sql IMMUTABLE AS $$
    WITH RECURSIVE node (path, value) AS (
        SELECT '[]'::jsonb, filter
        UNION ALL
        SELECT path || to_jsonb(member.key), member.value
        FROM node, jsonb_each(CASE jsonb_typeof(node.value) WHEN 'object' THEN node.value END) AS member
    )
    SELECT coalesce(jsonb_agg(path), '[]')::text FROM (
        SELECT path FROM node
        WHERE path <> '[]' AND jsonb_typeof(value) NOT IN ('object', 'array') AND octet_length(path::text) <= 256
        ORDER BY path LIMIT 8
    ) AS scalar
$$;

-- Internal: a hash of a document's values at these paths. A payload that contains a filter has the filter's.
CREATE FUNCTION forebay.hash_at_paths(document jsonb, paths text) RETURNS bigint LANGUAGE plpgsql IMMUTABLE AS $$
BEGIN
    RETURN jsonb_hash_extended(to_jsonb(ARRAY(
        SELECT document #> ARRAY(SELECT jsonb_array_elements_text(path)) FROM jsonb_array_elements(paths::jsonb) AS path)), 0);
END $$;

CREATE TABLE forebay.subscription_entries (
    name text COLLATE "C" PRIMARY KEY,
    -- A topic, `PREFIX.*` or `*`.
    topic text COLLATE "C" NOT NULL,
    queue text NOT NULL,
    -- NULL stands for the topic of each event.
    kind text,
    filter jsonb,
    headers jsonb NOT NULL,
    delay interval,
    expires_in interval,
    max_attempts integer,
    priority integer,
    tenant text,
    order_key text,
    options jsonb,
    ignore_keys boolean NOT NULL,
    filter_paths text COLLATE "C" NOT NULL,
    filter_hash bigint NOT NULL
);
CREATE INDEX subscription_entries_by_topic ON forebay.subscription_entries (topic, filter_paths, filter_hash);

CREATE VIEW forebay.subscriptions AS
SELECT name, topic, queue, kind, filter, nullif(headers, '{}') AS headers, delay, expires_in, max_attempts, priority, tenant,
       order_key, make_interval(secs => (options -> 'track_for')::float8) AS track_for,
       (options ? 'private') IS TRUE AS private, make_interval(secs => (options -> 'timeout')::float8) AS timeout,
       make_interval(secs => (options -> 'backoff' -> 0)::float8) AS backoff,
       (options -> 'backoff' -> 1)::float8 AS backoff_factor,
       make_interval(secs => (options -> 'backoff' -> 2)::float8) AS max_backoff, ignore_keys
FROM forebay.subscription_entries;
CREATE TRIGGER guard INSTEAD OF INSERT OR UPDATE OR DELETE ON forebay.subscriptions FOR EACH ROW
    EXECUTE FUNCTION forebay.guard_view('subscribe or unsubscribe');

-- Internal: every role may read this, so that a producer needs no further grant. It is empty for one
-- that may not enqueue.
CREATE VIEW forebay.producer_subscriptions AS
SELECT topic, filter_paths, filter_hash, entry FROM forebay.subscription_entries AS entry
WHERE has_any_column_privilege('forebay.staged_jobs'::regclass, 'INSERT');

-- Internal: what is wrong with a name that follows the rule for kinds, or NULL.
CREATE FUNCTION forebay.name_fault(field text, name text) RETURNS text LANGUAGE sql STABLE AS $$
    SELECT field || substr(forebay.fault(kind => coalesce(name, '')), length('kind') + 1)
$$;

-- Creates or replaces a subscription. A repeat writes and locks nothing, so every process may call it as it starts.
CREATE FUNCTION forebay.subscribe(
    name text, topic text, queue text DEFAULT NULL, kind text DEFAULT NULL, filter jsonb DEFAULT NULL,
    headers jsonb DEFAULT NULL, delay interval DEFAULT NULL, expires_in interval DEFAULT NULL,
    max_attempts integer DEFAULT NULL, priority integer DEFAULT NULL, tenant text DEFAULT NULL, order_key text DEFAULT NULL,
    track_for interval DEFAULT NULL, private boolean DEFAULT NULL, timeout interval DEFAULT NULL,
    backoff interval DEFAULT NULL, backoff_factor float8 DEFAULT NULL, max_backoff interval DEFAULT NULL,
    ignore_keys boolean DEFAULT NULL
) RETURNS void LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    options jsonb := forebay.job_options(NULL, NULL, NULL, track_for, private, NULL, timeout, backoff,
                                         backoff_factor, max_backoff, max_attempts);
    wanted forebay.subscription_entries;
BEGIN
    PERFORM forebay.seconds('expires_in', expires_in), forebay.refuse(coalesce(
        forebay.name_fault('name', name),
        forebay.name_fault('topic', regexp_replace(topic, '(^|[.])[*]$', '..')) || ', and may end in .* or be *',
        CASE WHEN jsonb_typeof(headers) <> 'object' OR octet_length(headers::text) > 4096
                 THEN 'a subscription''s headers must be a JSON object of at most 4096 bytes'
             WHEN octet_length(filter::text) > 4096 THEN 'filter must be at most 4096 bytes of JSON'
             WHEN extract(epoch FROM delay) NOT BETWEEN 0 AND 365 * 86400
                 THEN 'a subscription''s delay must be from 0 to 365 days'
             WHEN expires_in <= delay THEN 'expires_in must be longer than delay, or no job would ever run' END,
        replace(forebay.depth_fault(filter, octet_length(filter::text)), 'payload', 'filter'),
        forebay.fault(queue, kind, headers, NULL, max_attempts, priority, tenant, order_key),
        forebay.ack_fault(coalesce(queue, 'default'), forebay.needs_ack(order_key, options))));
    wanted := ROW(name, topic, coalesce(queue, 'default'), kind, filter, coalesce(headers, '{}'), nullif(delay, '0'), expires_in,
                  max_attempts, nullif(priority, 0), nullif(tenant, ''), order_key, options, ignore_keys IS TRUE,
                  forebay.filter_paths(filter), forebay.hash_at_paths(filter, forebay.filter_paths(filter)));
    -- In place, so that a removal that waits for this transaction still finds the row.
    INSERT INTO forebay.subscription_entries SELECT wanted.*
    WHERE NOT EXISTS (SELECT FROM forebay.subscription_entries AS stored WHERE stored.name = wanted.name AND stored = wanted)
    ON CONFLICT ON CONSTRAINT subscription_entries_pkey DO UPDATE
    SET (name, topic, queue, kind, filter, headers, delay, expires_in, max_attempts, priority, tenant, order_key, options,
         ignore_keys, filter_paths, filter_hash) = ROW(excluded.*);
END $$;

-- Returns whether there was such a subscription. The jobs that it has already made stay.
CREATE FUNCTION forebay.unsubscribe(name text) RETURNS boolean LANGUAGE plpgsql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM forebay.refuse(forebay.name_fault('name', name));
    DELETE FROM forebay.subscription_entries AS stored WHERE stored.name = unsubscribe.name COLLATE "C";
    RETURN FOUND;
END $$;

-- Internal: the subscriptions to a topic whose filters the payload may contain, in the order of their
-- names, so that all publishers take unique keys in one order. Only indexed plans are allowed, because
-- a plan that was made while the table was small would read all of it.
CREATE FUNCTION forebay.find_subscriptions(event_topic text, payload jsonb) RETURNS forebay.subscription_entries[]
LANGUAGE plpgsql STABLE
SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    patterns text[] := ARRAY[event_topic, '*'];
    words text[] := string_to_array(event_topic, '.');
    few forebay.subscription_entries[];
BEGIN
    FOR depth IN 1 .. cardinality(words) - 1 LOOP
        patterns := patterns || (array_to_string(words[1:depth], '.') || '.*');
    END LOOP;
    few := ARRAY(
        SELECT entry FROM (SELECT entry FROM forebay.producer_subscriptions WHERE topic = ANY (patterns) LIMIT 17) AS first
        ORDER BY (entry).name);
    IF cardinality(few) < 17 THEN
        RETURN few;
    END IF;
    -- Many subscriptions to one topic mostly filter on the same fields, such as a customer's id. So this
    -- steps from one set of fields to the next, and looks up the payload's values for each.
    RETURN ARRAY(
        WITH RECURSIVE shape (pattern, paths) AS (
            SELECT unnest(patterns), '' COLLATE "C"
            UNION ALL
            SELECT pattern, next.filter_paths FROM shape, LATERAL (
                SELECT filter_paths FROM forebay.producer_subscriptions WHERE topic = pattern AND filter_paths > paths
                ORDER BY filter_paths LIMIT 1) AS next
        )
        SELECT entry FROM shape, LATERAL (
            SELECT entry FROM forebay.producer_subscriptions
            WHERE topic = pattern AND filter_paths = paths AND filter_hash = (SELECT forebay.hash_at_paths(payload, paths))
            OFFSET 0) AS alike
        WHERE paths <> '' ORDER BY (entry).name);
END $$;

-- Internal: a key as it applies within a scope. No name or topic has either separator. A result that
-- would be longer than a key may be is hashed.
CREATE FUNCTION forebay.scoped_key(scope text, key text) RETURNS text LANGUAGE plpgsql IMMUTABLE STRICT AS $$
BEGIN
    IF octet_length(scope) + octet_length(key) < 256 THEN
        RETURN scope || '|' || key;
    END IF;
    RETURN scope || '~' || encode(sha256(convert_to(key, 'UTF8')), 'hex');
END $$;

-- Internal: opens the record of a tracked job that this transaction has just inserted. It is for a
-- producer that may not call `stage`. Any role may call it, since it needs such a row.
CREATE FUNCTION forebay.track_published(job_id bigint) RETURNS void LANGUAGE plpgsql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET jit = off AS $$
BEGIN
    INSERT INTO forebay.records SELECT id, queue, kind, max_attempts, priority, tenant, order_key FROM forebay.staged_jobs
    WHERE id = job_id AND xid + 0 = txid_current() AND options ? 'track_for'
    ON CONFLICT DO NOTHING;
END $$;

-- Internal: the options of the job that a subscription makes of an event. The event's unique key applies
-- within the subscription, and within the topic, as a job's does within its kind.
CREATE FUNCTION forebay.published_options(entry forebay.subscription_entries, topic text, event_options jsonb, due timestamptz)
RETURNS jsonb LANGUAGE plpgsql STABLE AS $$
DECLARE
    given jsonb := coalesce(
        CASE WHEN entry.ignore_keys THEN event_options - '{unique_key,unique_for,debounce}'::text[] ELSE event_options END, '{}');
BEGIN
    RETURN nullif(coalesce(entry.options, '{}') || given || jsonb_strip_nulls(jsonb_build_object(
        'unique_key', forebay.scoped_key(entry.name, topic || '|' || (given ->> 'unique_key')),
        'expires_at', least((given -> 'expires_at')::numeric, extract(epoch FROM due + entry.expires_in)))), '{}');
END $$;

-- Stages one job for each subscription that matches the event, and returns how many. A job that is a
-- duplicate under a unique key is not counted.
CREATE FUNCTION forebay.publish(
    topic text, payload jsonb DEFAULT '{}', headers jsonb DEFAULT NULL, run_at timestamptz DEFAULT NULL,
    delay interval DEFAULT NULL, priority integer DEFAULT NULL, tenant text DEFAULT NULL, order_key text DEFAULT NULL,
    unique_key text DEFAULT NULL, unique_for interval DEFAULT NULL, debounce boolean DEFAULT NULL,
    private boolean DEFAULT NULL, expires_at timestamptz DEFAULT NULL
) RETURNS integer LANGUAGE plpgsql AS $$
DECLARE
    bytes integer := octet_length(payload::text);
    unused boolean := forebay.refuse(coalesce(
        forebay.name_fault('topic', topic), forebay.size_fault(bytes), forebay.depth_fault(payload, bytes)));
    event_id text := gen_random_uuid();
    event_options jsonb;
    entry forebay.subscription_entries;
    job forebay.staged_jobs;
    made integer := 0;
BEGIN
    IF num_nonnulls(headers, run_at, delay, priority, tenant, order_key) > 0 THEN
        unused := forebay.refuse(CASE
            WHEN jsonb_typeof(headers) <> 'object' OR octet_length(headers::text) > 8192
                THEN 'an event''s headers must be a JSON object of at most 8192 bytes'
            WHEN delay IS NOT NULL AND run_at IS NOT NULL THEN 'delay and run_at cannot be used together'
            WHEN extract(epoch FROM delay) NOT BETWEEN 0 AND 36525 * 86400::bigint THEN 'delay must be from 0 to 100 years'
            ELSE forebay.fault(run_at => run_at, priority => priority, tenant => tenant, order_key => order_key) END);
    END IF;
    IF num_nonnulls(unique_key, unique_for, debounce, private, expires_at) > 0 THEN
        event_options := forebay.job_options(unique_key, unique_for, debounce, private => private, expires_at => expires_at);
    END IF;
    run_at := coalesce(run_at, statement_timestamp() + delay, statement_timestamp());

    FOREACH entry IN ARRAY forebay.find_subscriptions(topic, payload) LOOP
        CONTINUE WHEN NOT payload @> entry.filter;
        job.headers := coalesce(headers || entry.headers, entry.headers)
            || jsonb_build_object('topic', topic, 'subscription', entry.name, 'event_id', event_id);
        job.run_at := least(coalesce(greatest(run_at, statement_timestamp()) + entry.delay, run_at), '9999-12-31 23:59:59.999999+00');
        job.priority := coalesce(nullif(priority, 0), entry.priority, 0);
        job.tenant := coalesce(nullif(tenant, ''), entry.tenant, '');
        -- A subscription's own key puts all of its jobs in order, and so also those of each event's key.
        job.order_key := forebay.scoped_key(entry.name, coalesce(entry.order_key, CASE WHEN NOT entry.ignore_keys THEN order_key END));
        job.options := NULL;
        IF num_nonnulls(entry.options, entry.expires_in, event_options) > 0 THEN
            job.options := forebay.published_options(entry, topic, event_options, greatest(run_at, statement_timestamp()));
            IF job.options ? 'unique_key' THEN
                made := made + (NOT (forebay.stage(
                    entry.queue, coalesce(entry.kind, topic), payload, job.headers, job.run_at, coalesce(entry.max_attempts, 12),
                    job.priority, job.tenant, job.order_key, job.options)).duplicate)::integer;
                CONTINUE;
            END IF;
        END IF;
        INSERT INTO forebay.staged_jobs AS staged
            (queue, kind, payload, headers, run_at, max_attempts, priority, tenant, order_key, options, payload_bytes, laned)
        VALUES (entry.queue, coalesce(entry.kind, topic), payload, job.headers, job.run_at, coalesce(entry.max_attempts, 12),
                job.priority, job.tenant, job.order_key, job.options, bytes, forebay.has_lane(job.priority, job.tenant))
        RETURNING staged.id INTO job.id;
        IF job.options ? 'track_for' THEN
            PERFORM forebay.track_published(job.id);
        END IF;
        made := made + 1;
    END LOOP;

    IF made = 0 THEN
        -- Such a role sees no subscriptions, and must not take that for an event that nobody wanted.
        IF NOT has_any_column_privilege('forebay.staged_jobs'::regclass, 'INSERT') THEN
            RAISE insufficient_privilege USING MESSAGE = 'permission denied for table staged_jobs';
        END IF;
    END IF;
    RETURN made;
END $$;
