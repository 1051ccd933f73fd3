-- Named schedules. The enqueuer works out their ticks; here they are only checked and kept.

CREATE TABLE forebay.cron_entries (
    name text COLLATE "C" PRIMARY KEY,
    cron text NOT NULL,
    time_zone text NOT NULL,
    missed text NOT NULL,
    queue text NOT NULL,
    kind text NOT NULL,
    payload jsonb NOT NULL,
    headers jsonb,
    max_attempts integer NOT NULL,
    priority integer NOT NULL,
    tenant text NOT NULL,
    order_key text,
    options jsonb,
    -- Every tick up to this time has been dealt with.
    done_to timestamptz NOT NULL DEFAULT clock_timestamp(),
    -- When the enqueuer looks next: in 1970 after a change, so at once, and then at the next tick.
    due_at timestamptz DEFAULT 'epoch',
    last_tick timestamptz,
    -- Why the enqueuer cannot work it out, if it cannot.
    error text
);
CREATE INDEX cron_entries_due ON forebay.cron_entries (due_at);

CREATE VIEW forebay.schedules AS
SELECT name, cron, time_zone, missed, queue, kind, payload, last_tick, nullif(due_at, 'epoch') AS next_tick, error
FROM forebay.cron_entries;
CREATE TRIGGER guard INSTEAD OF INSERT OR UPDATE OR DELETE ON forebay.schedules FOR EACH ROW
    EXECUTE FUNCTION forebay.guard_view('set_schedule or remove_schedule');

-- Internal: the values that a field stands for, or NULL if it is malformed. `names` start at `low`.
CREATE FUNCTION forebay.cron_values(field text, low integer, high integer, names text[] DEFAULT '{}')
RETURNS integer[] LANGUAGE plpgsql IMMUTABLE AS $$
DECLARE
    item text;
    part integer[];
    found_values integer[] := '{}';
BEGIN
    field := lower(field);
    FOR place IN REVERSE cardinality(names) .. 1 LOOP
        field := regexp_replace(field, '(^|[,-])' || names[place] || '(?=$|[,/-])', '\1' || low + place - 1, 'g');
    END LOOP;
    FOREACH item IN ARRAY string_to_array(field, ',') LOOP
        part := regexp_match(regexp_replace(item, '^\*(?=$|/)', low || '-' || high),
                             '^([0-9]{1,2})(?:-([0-9]{1,2})(?:/([0-9]{1,2}))?)?$');
        IF part IS NULL OR part[1] NOT BETWEEN low AND high OR part[2] NOT BETWEEN part[1] AND high
            OR part[3] NOT BETWEEN 1 AND high THEN
            RETURN NULL;
        END IF;
        found_values := found_values || ARRAY(SELECT generate_series(part[1], coalesce(part[2], part[1]), coalesce(part[3], 1)));
    END LOOP;
    RETURN found_values;
END $$;

-- Internal: the same for weekdays, where Sunday is 7 at the end of a range.
CREATE FUNCTION forebay.cron_weekdays(field text) RETURNS integer[] LANGUAGE sql IMMUTABLE AS $$
    SELECT forebay.cron_values(regexp_replace(field, '-sun', '-7', 'gi'), 0, 7, '{sun,mon,tue,wed,thu,fri,sat}')
$$;

-- Internal: the IANA zones that this server knows. Other names are stray files, such as localtime.
CREATE VIEW forebay.time_zones AS SELECT name FROM pg_timezone_names WHERE name ~ '^[A-Z]';

-- Internal: what is wrong with a cron expression, or NULL.
CREATE FUNCTION forebay.cron_fault(cron text) RETURNS text LANGUAGE sql IMMUTABLE AS $$
    SELECT CASE
        WHEN cron IN ('@yearly', '@monthly', '@weekly', '@daily', '@hourly') THEN NULL
        WHEN cron IS NULL OR octet_length(cron) > 256 OR cardinality(field) <> 5
            THEN 'cron must be five fields (minute, hour, day, month, weekday) in at most 256 bytes'
        WHEN forebay.cron_values(field[1], 0, 59) IS NULL THEN 'cron''s minute must be 0 to 59' || forms
        WHEN forebay.cron_values(field[2], 0, 23) IS NULL THEN 'cron''s hour must be 0 to 23' || forms
        WHEN days IS NULL THEN 'cron''s day must be 1 to 31' || forms
        WHEN months IS NULL THEN 'cron''s month must be 1 to 12 or jan to dec' || forms
        WHEN forebay.cron_weekdays(field[5]) IS NULL THEN 'cron''s weekday must be 0 to 7 or sun to sat' || forms
        -- With a weekday too, either one is enough.
        WHEN field[5] = '*' AND NOT EXISTS (
            SELECT FROM unnest(months) AS month
            WHERE ('{31,29,31,30,31,30,31,31,30,31,30,31}'::integer[])[month] >= ANY (days))
            THEN 'cron never ticks: none of its months has such a day'
    END
    FROM regexp_split_to_array(cron, ' ') AS field,
         forebay.cron_values(coalesce(field[3], '?'), 1, 31) AS days,
         forebay.cron_values(coalesce(field[4], '?'), 1, 12, '{jan,feb,mar,apr,may,jun,jul,aug,sep,oct,nov,dec}') AS months,
         text(', written as *, N, N-M, */STEP or N-M/STEP, or a list of those') AS forms
$$;

-- Creates or replaces a schedule. With the same cron and time zone as before, it keeps its place.
CREATE FUNCTION forebay.set_schedule(
    name text, cron text, kind text, payload jsonb DEFAULT '{}', queue text DEFAULT 'default',
    time_zone text DEFAULT 'UTC', missed text DEFAULT 'once', max_attempts integer DEFAULT 12,
    headers jsonb DEFAULT NULL, priority integer DEFAULT 0, tenant text DEFAULT NULL, order_key text DEFAULT NULL,
    private boolean DEFAULT NULL, timeout interval DEFAULT NULL, backoff interval DEFAULT NULL,
    backoff_factor float8 DEFAULT NULL, max_backoff interval DEFAULT NULL
) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    options jsonb := forebay.policy(timeout, backoff, backoff_factor, max_backoff)
        || CASE WHEN private THEN jsonb '{"private": true}' ELSE '{}' END;
BEGIN
    cron := lower(btrim(regexp_replace(cron, '\s+', ' ', 'g')));
    PERFORM forebay.refuse(coalesce(
        CASE WHEN forebay.fault(kind => coalesce(name, '')) IS NOT NULL
                 THEN 'name must be 1 to 128 of A-Z a-z 0-9 _ . : / -'
             WHEN (missed IN ('skip', 'once', 'all')) IS NOT TRUE THEN 'missed must be skip, once or all'
             WHEN NOT EXISTS (SELECT FROM forebay.time_zones AS zone WHERE zone.name = time_zone)
                 THEN 'time_zone must be an IANA name, such as UTC or America/New_York'
             WHEN octet_length(headers::text) > 16000 THEN 'a schedule''s headers must be at most 16000 bytes' END,
        forebay.cron_fault(cron), forebay.size_fault(octet_length(payload::text)),
        forebay.fault(queue, coalesce(kind, ''), headers, NULL, max_attempts, priority, tenant, order_key)));
    PERFORM forebay.ring('');
    -- In place, so that a removal that waits for this transaction still finds the row.
    INSERT INTO forebay.cron_entries AS stored VALUES (
        name, cron, time_zone, missed, coalesce(queue, 'default'), kind, payload, headers, coalesce(max_attempts, 12),
        coalesce(priority, 0), coalesce(tenant, ''), order_key, nullif(options, '{}'))
    ON CONFLICT ON CONSTRAINT cron_entries_pkey DO UPDATE SET
        cron = excluded.cron, time_zone = excluded.time_zone, missed = excluded.missed, queue = excluded.queue,
        kind = excluded.kind, payload = excluded.payload, headers = excluded.headers,
        max_attempts = excluded.max_attempts, priority = excluded.priority, tenant = excluded.tenant,
        order_key = excluded.order_key, options = excluded.options, due_at = excluded.due_at, error = NULL,
        done_to = CASE WHEN (stored.cron, stored.time_zone) = (excluded.cron, excluded.time_zone)
                       THEN stored.done_to ELSE excluded.done_to END;
END $$;

-- Returns whether there was such a schedule. Jobs that it has already enqueued stay.
CREATE FUNCTION forebay.remove_schedule(name text) RETURNS boolean LANGUAGE sql AS $$
    WITH removed AS (DELETE FROM forebay.cron_entries AS entry WHERE entry.name = remove_schedule.name RETURNING 1)
    SELECT EXISTS (TABLE removed)
$$;
