-- Setting, running, pausing and resuming schedules.

-- A paused schedule has no `due_at`, so the enqueuer never looks at it.
ALTER TABLE forebay.cron_entries ADD paused boolean NOT NULL DEFAULT false;

CREATE OR REPLACE VIEW forebay.schedules AS
SELECT name, cron, time_zone, missed, queue, kind, payload, last_tick, nullif(due_at, 'epoch') AS next_tick, error,
       paused, headers, forebay.stated_attempts(max_attempts, options, NULL) AS max_attempts, priority,
       nullif(tenant, '') AS tenant, order_key, (options ? 'private') IS TRUE AS private,
       make_interval(secs => (options -> 'timeout')::float8) AS timeout,
       make_interval(secs => (options -> 'backoff' -> 0)::float8) AS backoff,
       (options -> 'backoff' -> 1)::float8 AS backoff_factor,
       make_interval(secs => (options -> 'backoff' -> 2)::float8) AS max_backoff
FROM forebay.cron_entries;

-- Internal: stored options, by the names of the arguments that set them, with durations in seconds.
CREATE FUNCTION forebay.named_policy(options jsonb) RETURNS jsonb LANGUAGE sql IMMUTABLE AS $$
    SELECT jsonb_strip_nulls(coalesce(options, '{}') || jsonb_build_object(
        'backoff', options -> 'backoff' -> 0, 'backoff_factor', options -> 'backoff' -> 1, 'max_backoff', options -> 'backoff' -> 2))
$$;

-- Internal: whether this is in `time_zones`. That view opens every zone's file, so this loads just the one.
-- Postgres then spells a real zone as IANA does, and an offset rule such as `foo+3` in capitals.
CREATE FUNCTION forebay.is_time_zone(zone text) RETURNS boolean LANGUAGE plpgsql SET timezone = 'UTC' AS $$
BEGIN
    -- Only the list can tell a name such as EST5EDT from a rule.
    IF zone COLLATE "C" ~ '[0-9]' AND zone COLLATE "C" !~ '[a-z]' THEN
        RETURN EXISTS (SELECT FROM forebay.time_zones WHERE name = zone);
    END IF;
    RETURN (zone COLLATE "C" ~ '^[A-Z]' AND set_config('timezone', zone, true) = zone) IS TRUE;
EXCEPTION WHEN invalid_parameter_value THEN
    RETURN false;
END $$;

-- Internal: what is wrong with a cron expression, or NULL. In plain SQL it would be planned at every call.
CREATE OR REPLACE FUNCTION forebay.cron_fault(cron text) RETURNS text LANGUAGE plpgsql IMMUTABLE AS $$
DECLARE
    field text[] := string_to_array(cron, ' ');
    forms text := ', written as *, N, N-M, */STEP or N-M/STEP, or a list of those';
    days integer[];
    months integer[];
BEGIN
    IF cron IN ('@yearly', '@monthly', '@weekly', '@daily', '@hourly') THEN
        RETURN NULL;
    ELSIF cron IS NULL OR octet_length(cron) > 256 OR cardinality(field) <> 5 THEN
        RETURN 'cron must be five fields (minute, hour, day, month, weekday) in at most 256 bytes';
    END IF;
    days := forebay.cron_values(field[3], 1, 31);
    months := CASE field[4] WHEN '*' THEN '{1}'
        ELSE forebay.cron_values(field[4], 1, 12, '{jan,feb,mar,apr,may,jun,jul,aug,sep,oct,nov,dec}') END;
    RETURN CASE
        WHEN forebay.cron_values(field[1], 0, 59) IS NULL THEN 'cron''s minute must be 0 to 59' || forms
        WHEN forebay.cron_values(field[2], 0, 23) IS NULL THEN 'cron''s hour must be 0 to 23' || forms
        WHEN days IS NULL THEN 'cron''s day must be 1 to 31' || forms
        WHEN months IS NULL THEN 'cron''s month must be 1 to 12 or jan to dec' || forms
        WHEN field[5] <> '*' THEN CASE
            WHEN forebay.cron_weekdays(field[5]) IS NULL THEN 'cron''s weekday must be 0 to 7 or sun to sat' || forms END
        -- With a weekday too, either one would be enough.
        WHEN NOT EXISTS (SELECT FROM unnest(months) AS month
                         WHERE ('{31,29,31,30,31,30,31,31,30,31,30,31}'::integer[])[month] >= ANY (days))
            THEN 'cron never ticks: none of its months has such a day'
    END;
END $$;

-- Creates or replaces a schedule. With the same cron and time zone as before, it keeps its place.
-- A paused one stays paused, so that an application's start does not undo what an operator did.
CREATE OR REPLACE FUNCTION forebay.set_schedule(
    name text, cron text, kind text, payload jsonb DEFAULT '{}', queue text DEFAULT 'default',
    time_zone text DEFAULT 'UTC', missed text DEFAULT 'once', max_attempts integer DEFAULT NULL,
    headers jsonb DEFAULT NULL, priority integer DEFAULT 0, tenant text DEFAULT NULL, order_key text DEFAULT NULL,
    private boolean DEFAULT NULL, timeout interval DEFAULT NULL, backoff interval DEFAULT NULL,
    backoff_factor float8 DEFAULT NULL, max_backoff interval DEFAULT NULL
) RETURNS void LANGUAGE plpgsql
-- Planning the checks for each call's own values would take far longer than making them.
SET plan_cache_mode = force_generic_plan
AS $$
DECLARE
    options jsonb := forebay.job_options(private => private, timeout => timeout, backoff => backoff,
        backoff_factor => backoff_factor, max_backoff => max_backoff, max_attempts => max_attempts);
BEGIN
    cron := lower(btrim(regexp_replace(cron, '\s+', ' ', 'g')));
    PERFORM forebay.refuse(coalesce(
        -- A schedule is often named after its kind, so the two have one rule.
        regexp_replace(forebay.fault(kind => coalesce(name, '')), '^kind', 'name'),
        CASE WHEN (missed IN ('skip', 'once', 'all')) IS NOT TRUE THEN 'missed must be skip, once or all'
             WHEN NOT forebay.is_time_zone(time_zone)
                 THEN 'time_zone must be an IANA name, such as UTC or America/New_York'
             WHEN octet_length(headers::text) > 16000 THEN 'a schedule''s headers must be at most 16000 bytes' END,
        forebay.cron_fault(cron), forebay.size_fault(octet_length(payload::text)),
        forebay.depth_fault(payload, octet_length(payload::text)),
        forebay.fault(queue, coalesce(kind, ''), headers, NULL, max_attempts, priority, tenant, order_key)));
    PERFORM forebay.ring('');
    -- In place, so that a removal that waits for this transaction still finds the row.
    INSERT INTO forebay.cron_entries AS stored VALUES (
        name, cron, time_zone, missed, coalesce(queue, 'default'), kind, payload, headers, coalesce(max_attempts, 12),
        coalesce(priority, 0), coalesce(tenant, ''), order_key, options)
    ON CONFLICT ON CONSTRAINT cron_entries_pkey DO UPDATE SET
        cron = excluded.cron, time_zone = excluded.time_zone, missed = excluded.missed, queue = excluded.queue,
        kind = excluded.kind, payload = excluded.payload, headers = excluded.headers,
        max_attempts = excluded.max_attempts, priority = excluded.priority, tenant = excluded.tenant,
        order_key = excluded.order_key, options = excluded.options, error = NULL,
        due_at = CASE WHEN NOT stored.paused THEN excluded.due_at END,
        done_to = CASE WHEN (stored.cron, stored.time_zone) = (excluded.cron, excluded.time_zone)
                       THEN stored.done_to ELSE excluded.done_to END
    -- A repeat within a transaction writes nothing, or each later one would have to step over its row.
    WHERE (to_jsonb(stored) - 'done_to')::text <> (to_jsonb(excluded) - 'done_to')::text;
END $$;

-- Enqueues a schedule's job now, even if it is paused, and returns the job's id, or NULL if there is no
-- such schedule. The job's `tick` is the present time. The schedule's own ticks are not affected.
CREATE FUNCTION forebay.run_schedule(name text) RETURNS bigint LANGUAGE sql AS $$
    SELECT forebay.enqueue(kind, payload, queue, max_attempts => max_attempts,
        headers => coalesce(headers, '{}') || jsonb_build_object('schedule', name, 'tick', forebay.time_text(statement_timestamp())),
        priority => priority, tenant => tenant, order_key => order_key, private => private, timeout => timeout,
        backoff => backoff, backoff_factor => backoff_factor, max_backoff => max_backoff)
    FROM forebay.schedules AS own WHERE own.name = run_schedule.name
$$;

-- Stops a schedule's ticks until it is resumed. Returns whether there is such a schedule.
CREATE FUNCTION forebay.pause_schedule(name text) RETURNS boolean LANGUAGE plpgsql AS $$
BEGIN
    UPDATE forebay.cron_entries AS entry SET paused = true, due_at = NULL WHERE entry.name = pause_schedule.name;
    RETURN FOUND;
END $$;

-- Undoes a pause. The ticks that fell within it get no jobs, whatever `missed` says. Returns whether there
-- is such a schedule.
CREATE FUNCTION forebay.resume_schedule(name text) RETURNS boolean LANGUAGE plpgsql AS $$
BEGIN
    PERFORM forebay.ring('');
    UPDATE forebay.cron_entries AS entry
    SET paused = false, due_at = 'epoch', done_to = CASE WHEN paused THEN greatest(done_to, clock_timestamp()) ELSE done_to END
    WHERE entry.name = resume_schedule.name;
    RETURN FOUND;
END $$;
