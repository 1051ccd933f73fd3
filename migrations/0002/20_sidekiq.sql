-- Gives a job the keys that Sidekiq's own client would have given it.
--
-- Sidekiq trusts their types. The text "false" is true in Ruby, and a job whose tags are not an
-- array is lost at its first retry. So each key is given its type, or the job never reaches Sidekiq.

-- Internal: the keys of a job that Sidekiq itself reads.
CREATE FUNCTION forebay.sidekiq_names() RETURNS text[] LANGUAGE sql IMMUTABLE AS $$
    SELECT '{retry,backtrace,dead,retry_for,retry_count,failed_at,retried_at,tags,cattr,log_level,at,
             retry_queue,jid,bid,wrapped,display_class}'::text[]
$$;

-- Internal: the JSON that a text spells, or NULL if it spells none that fits in a job's headers.
CREATE FUNCTION forebay.parse_header(spelled text) RETURNS jsonb LANGUAGE plpgsql IMMUTABLE STRICT AS $$
BEGIN
    RETURN CASE WHEN octet_length(spelled::jsonb::text) <= 16384 THEN spelled::jsonb END;
EXCEPTION WHEN data_exception OR program_limit_exceeded THEN
    RETURN NULL;
END $$;

-- Internal: one of Sidekiq's keys in its own type. `typed` is NULL if the value is not as `wanted` says.
-- Rust and the command give every header as text, so a text stands for the value that it spells.
CREATE FUNCTION forebay.sidekiq_value(name text, given jsonb, OUT typed jsonb, OUT wanted text)
LANGUAGE plpgsql IMMUTABLE STRICT AS $$
DECLARE
    spelled text := CASE jsonb_typeof(given) WHEN 'string' THEN given #>> '{}' END;
    value jsonb := coalesce(forebay.parse_header(spelled), given);
    number numeric := CASE jsonb_typeof(value) WHEN 'number' THEN value::numeric END;
    -- Sidekiq takes 5.0 retries for its default of 25, so the fraction must go.
    whole jsonb := CASE WHEN number BETWEEN 0 AND 1e9 AND number = trunc(number) THEN to_jsonb(number::integer) END;
    switch jsonb := CASE jsonb_typeof(value) WHEN 'boolean' THEN value END;
BEGIN
    CASE name
    WHEN 'retry', 'backtrace' THEN
        wanted := 'true, false or a whole number from 0 to 1000000000';
        typed := coalesce(switch, whole);
    WHEN 'dead' THEN
        wanted := 'true or false';
        typed := switch;
    WHEN 'retry_count' THEN
        wanted := 'a whole number from 0 to 1000000000';
        typed := whole;
    WHEN 'retry_for' THEN
        wanted := 'a number of seconds from 0 to 1000000000';
        typed := CASE WHEN number BETWEEN 0 AND 1e9 THEN to_jsonb(trunc(number)) END;
    WHEN 'failed_at', 'retried_at' THEN
        wanted := 'a Unix time';
        typed := CASE WHEN number BETWEEN 0 AND 1e15 THEN value END;
    WHEN 'tags' THEN
        wanted := 'a JSON array, or names with commas between them';
        typed := CASE WHEN jsonb_typeof(value) = 'array' THEN value
                      WHEN spelled !~ '^\s*[[{]'
                          THEN to_jsonb(array_remove(regexp_split_to_array(btrim(spelled), '\s*,\s*'), '')) END;
    WHEN 'cattr' THEN
        wanted := 'a JSON object';
        typed := CASE jsonb_typeof(value) WHEN 'object' THEN value END;
    WHEN 'log_level' THEN
        wanted := 'debug, info, warn, error or fatal';
        typed := CASE WHEN spelled IN ('debug', 'info', 'warn', 'error', 'fatal') THEN given
                      WHEN number <= 5 THEN whole END; -- Ruby's Logger numbers its levels.
    WHEN 'at' THEN
        -- Only Sidekiq's client reads it, so the job would run at once.
        wanted := 'left out; give the job a delay or run_at instead';
    ELSE
        wanted := 'text that is not empty';
        typed := CASE WHEN spelled <> '' THEN given END;
    END CASE;
END $$;

-- Internal: what is wrong with Sidekiq's keys among these headers, or NULL. It never quotes a value.
CREATE FUNCTION forebay.sidekiq_fault(headers jsonb) RETURNS text LANGUAGE plpgsql IMMUTABLE STRICT AS $$
BEGIN
    IF jsonb_typeof(headers) <> 'object' OR NOT headers ?| forebay.sidekiq_names() THEN
        RETURN NULL;
    END IF;
    RETURN (SELECT format('Sidekiq''s %s must be %s', name, wanted)
            FROM unnest(forebay.sidekiq_names()) AS name, forebay.sidekiq_value(name, nullif(headers -> name, 'null'))
            WHERE typed IS NULL AND wanted IS NOT NULL LIMIT 1);
END $$;

-- Internal: these headers with Sidekiq's keys in their types. A key that is null counts as not given.
CREATE FUNCTION forebay.sidekiq_typed(headers jsonb) RETURNS jsonb LANGUAGE plpgsql IMMUTABLE AS $$
BEGIN
    IF jsonb_typeof(headers) IS DISTINCT FROM 'object' THEN
        RETURN '{}';
    ELSIF NOT headers ?| forebay.sidekiq_names() THEN
        RETURN headers;
    END IF;
    RETURN (headers - forebay.sidekiq_names()) || (
        SELECT coalesce(jsonb_object_agg(name, typed), '{}')
        FROM unnest(forebay.sidekiq_names()) AS name, forebay.sidekiq_value(name, headers -> name)
        WHERE typed IS NOT NULL);
END $$;

-- Internal: whether a queue is handed off to Sidekiq. Producers may not read the queues' settings.
CREATE FUNCTION forebay.is_sidekiq_queue(queue text) RETURNS boolean LANGUAGE plpgsql STABLE
SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN EXISTS (SELECT FROM forebay.queues AS own WHERE own.queue = is_sidekiq_queue.queue AND delivery = 'sidekiq');
END $$;

-- Internal: why this queue cannot take a job with these headers, or NULL. It is inlined, so that a
-- job that has none of Sidekiq's keys calls no function.
CREATE FUNCTION forebay.header_fault(queue text, headers jsonb) RETURNS text LANGUAGE sql STABLE AS $$
    SELECT CASE WHEN (headers ?| forebay.sidekiq_names()) IS NOT TRUE THEN NULL
                WHEN forebay.is_sidekiq_queue(queue) THEN forebay.sidekiq_fault(headers) END
$$;

CREATE OR REPLACE FUNCTION forebay.edit_job() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    NEW.tenant := CASE TG_TABLE_NAME WHEN 'dead_jobs' THEN nullif(NEW.tenant, '') ELSE coalesce(NEW.tenant, '') END;
    PERFORM forebay.refuse(CASE
        WHEN num_nulls(NEW.queue, NEW.kind, coalesce(NEW.payload, NEW.options -> 'payload_key'), NEW.run_at,
                       NEW.max_attempts, NEW.priority) > 0
            THEN 'queue, kind, payload, run_at, max_attempts and priority must not be NULL'
        -- Only changed headers are checked. The leader updates rows too, and must not be refused
        -- for headers that were valid until their queue was switched to Sidekiq.
        ELSE forebay.fault(NEW.queue, NEW.kind, nullif(NEW.headers, OLD.headers), NEW.run_at, NEW.max_attempts,
                           NEW.priority, NEW.tenant, NEW.order_key) END);
    NEW.payload_bytes := coalesce(octet_length(NEW.payload::text), OLD.payload_bytes);
    -- It may land behind the enqueuer's cursor, so it enters staging anew.
    IF TG_TABLE_NAME = 'staged_jobs' THEN
        NEW.xid := forebay.announce();
        NEW.laned := forebay.has_lane(NEW.priority, NEW.tenant);
    END IF;
    RETURN NEW;
END $$;

-- What a Ruby class states with `sidekiq_options`, for producers that cannot read the class.
ALTER TABLE forebay.kind_options ADD sidekiq jsonb;

CREATE OR REPLACE VIEW forebay.kinds AS
SELECT kind, make_interval(secs => (options -> 'timeout')::float8) AS timeout,
       make_interval(secs => (options -> 'backoff' -> 0)::float8) AS backoff,
       (options -> 'backoff' -> 1)::float8 AS backoff_factor,
       make_interval(secs => (options -> 'backoff' -> 2)::float8) AS max_backoff,
       sidekiq AS sidekiq_options, (options -> 'max_attempts')::integer AS max_attempts,
       make_interval(secs => (options -> 'track_for')::float8) AS track_for
FROM forebay.kind_options;

-- Replaces the Sidekiq options of a kind, or of an ActiveJob class, and returns them in their types.
CREATE FUNCTION forebay.set_sidekiq_options(kind text, options jsonb) RETURNS jsonb LANGUAGE plpgsql AS $$
DECLARE
    typed jsonb;
BEGIN
    PERFORM forebay.refuse(coalesce(forebay.fault(kind => coalesce(kind, '')), CASE
        WHEN jsonb_typeof(options) IS DISTINCT FROM 'object' OR octet_length(options::text) > 16384
            THEN 'Sidekiq options must be a JSON object of at most 16384 bytes'
        WHEN options ?| '{class,args,queue,jid,created_at,enqueued_at}'
            THEN 'class, args, queue, jid, created_at and enqueued_at belong to each job, and cannot be set for a kind'
        ELSE forebay.sidekiq_fault(options) END));
    typed := forebay.sidekiq_typed(options);
    INSERT INTO forebay.kind_options VALUES (kind, '{}', nullif(typed, '{}'))
    ON CONFLICT ON CONSTRAINT kind_options_pkey DO UPDATE SET sidekiq = excluded.sidekiq;
    DELETE FROM forebay.kind_options AS stored
    WHERE stored.kind = set_sidekiq_options.kind AND stored.options = '{}' AND sidekiq IS NULL;
    RETURN typed;
END $$;

-- Internal: the keys that a job is pushed with, beside its class, arguments, queue and times. The
-- leader calls it as it takes the job, so options that committed before the job always apply.
CREATE FUNCTION forebay.sidekiq_keys(job_kind text, payload jsonb, headers jsonb, max_attempts integer)
RETURNS jsonb LANGUAGE plpgsql STABLE AS $$
DECLARE
    -- ActiveJob runs every job through one class, whose name depends on its version.
    wrapped text := CASE WHEN job_kind IN ('ActiveJob::QueueAdapters::SidekiqAdapter::JobWrapper', 'Sidekiq::ActiveJob::Wrapper')
                         THEN coalesce(payload -> 0, payload) ->> 'job_class' END;
BEGIN
    -- Later ones win. Without `retry`, Sidekiq would drop a job whose class it cannot load yet.
    RETURN '{"retry": true}'
        || coalesce((SELECT sidekiq FROM forebay.kind_options WHERE kind = job_kind COLLATE "C"), '{}')
        || coalesce((SELECT sidekiq FROM forebay.kind_options WHERE kind = wrapped COLLATE "C"), '{}')
        || forebay.sidekiq_typed(headers)
        || jsonb_strip_nulls(jsonb_build_object('wrapped', wrapped, 'retry', nullif(max_attempts, 12) - 1));
END $$;

-- Enqueues a job that is written in Sidekiq's own format, and returns its id.
CREATE FUNCTION forebay.enqueue_sidekiq(job jsonb) RETURNS bigint LANGUAGE plpgsql AS $$
BEGIN
    PERFORM forebay.refuse(CASE
        WHEN (jsonb_typeof(job -> 'class'), jsonb_typeof(job -> 'queue'), jsonb_typeof(job -> 'args'))
            IS DISTINCT FROM ('string', 'string', 'array')
            THEN 'a Sidekiq job must be a JSON object with the texts class and queue, and the array args'
        WHEN CASE jsonb_typeof(job -> 'at') WHEN 'number' THEN (job -> 'at')::numeric NOT BETWEEN 0 AND 253402300799
                                            ELSE job ? 'at' END
            THEN 'a Sidekiq job''s at must be in Unix seconds, in the years 1970 to 9999'
        WHEN forebay.is_sidekiq_queue(job ->> 'queue') THEN NULL
        -- It would wait in a stream that Sidekiq never reads.
        ELSE coalesce(forebay.fault(queue => job ->> 'queue'), format(
            'queue %1$s is not handed off to Sidekiq; run `forebay queue set %1$s --delivery sidekiq`', job ->> 'queue'))
    END);
    RETURN forebay.enqueue(job ->> 'class', job -> 'args', job ->> 'queue', to_timestamp((job -> 'at')::float8),
                           headers => job - '{class,args,queue,at,created_at,enqueued_at}'::text[]);
END $$;
