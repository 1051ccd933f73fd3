-- What every write to a job passes: the checks, and the doorbell that wakes the enqueuer.

-- Internal: raises the message, unless it is NULL.
CREATE FUNCTION forebay.refuse(message text) RETURNS boolean LANGUAGE plpgsql STRICT AS $$
BEGIN
    RAISE invalid_parameter_value USING MESSAGE = message;
END $$;

-- For views that Postgres would pass a write through, unchecked and unheard by the enqueuer.
CREATE FUNCTION forebay.guard_view() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    RAISE feature_not_supported USING MESSAGE = format('%s cannot be written to; call %s', TG_TABLE_NAME, TG_ARGV[0]);
END $$;

-- Internal: what is wrong with the fields that are given, or NULL.
CREATE FUNCTION forebay.fault(
    queue text DEFAULT NULL, kind text DEFAULT NULL, headers jsonb DEFAULT NULL, run_at timestamptz DEFAULT NULL,
    max_attempts integer DEFAULT NULL, priority integer DEFAULT NULL, tenant text DEFAULT NULL,
    order_key text DEFAULT NULL
) RETURNS text LANGUAGE sql STABLE AS $$
    SELECT CASE
        WHEN octet_length(queue) NOT BETWEEN 1 AND 64 OR queue COLLATE "C" ~ '[^A-Za-z0-9_.:-]'
            THEN 'queue must be 1 to 64 of A-Z a-z 0-9 _ . : -'
        WHEN octet_length(kind) NOT BETWEEN 1 AND 128 OR kind COLLATE "C" ~ '[^A-Za-z0-9_.:/-]'
            THEN 'kind must be 1 to 128 of A-Z a-z 0-9 _ . : / -'
        WHEN jsonb_typeof(headers) <> 'object' OR octet_length(headers::text) > 16384
            THEN 'headers must be a JSON object of at most 16384 bytes'
        WHEN run_at < '1970-01-01 00:00+00' OR run_at >= '10000-01-01 00:00+00'
            THEN 'run_at must be in the years 1970 to 9999'
        WHEN max_attempts < 1 THEN 'max_attempts must be at least 1'
        WHEN priority NOT BETWEEN -100 AND 100 THEN 'priority must be from -100 to 100'
        WHEN octet_length(tenant) > 128 OR tenant = '*' THEN 'tenant must be at most 128 bytes, and not *'
        WHEN octet_length(order_key) NOT BETWEEN 1 AND 256 THEN 'order_key must be 1 to 256 bytes'
    END
$$;

-- Internal: the value of `laned`, which every writer of a staged job gives.
CREATE FUNCTION forebay.has_lane(priority integer, tenant text) RETURNS boolean LANGUAGE sql IMMUTABLE AS $$
    SELECT (priority <> 0 OR tenant <> '') IS TRUE
$$;

-- Internal: notifies the enqueuer. `news` is `settings`, or empty for jobs.
CREATE FUNCTION forebay.ring(news text) RETURNS text LANGUAGE sql AS $$
    -- The setting has one name whatever the schema is called, hence the two halves.
    SELECT CASE WHEN lower(current_setting('forebay' || '.notify', true)) IN ('off', 'false', 'no', '0') THEN NULL
                ELSE pg_notify('forebay.doorbell', news)::text END
$$;

-- Internal: not in SQL, which would be inlined, and then set up for statements that never ring.
CREATE FUNCTION forebay.ring_for_job() RETURNS bigint LANGUAGE plpgsql AS $$
DECLARE
    -- Assigning costs a fraction of what PERFORM does.
    unused text := forebay.ring('');
BEGIN
    RETURN txid_current();
END $$;

-- Internal: makes sure that the enqueuer sees this transaction's jobs, and returns its xid.
--
-- NOTIFY takes a server-wide lock through its commit, so a writer rings only while the enqueuer
-- holds the doorbell key. Otherwise it holds that key shared, and the enqueuer keeps polling.
CREATE FUNCTION forebay.announce() RETURNS bigint LANGUAGE sql AS $$
    SELECT CASE WHEN pg_try_advisory_xact_lock_shared(hashtextextended('forebay.doorbell', 0))
                THEN txid_current() ELSE forebay.ring_for_job() END
$$;
-- A default is part of a statement's plan, and so costs it far less than a trigger would.
ALTER TABLE forebay.staged_jobs ALTER xid SET DEFAULT forebay.announce();

CREATE FUNCTION forebay.check_job() RETURNS trigger LANGUAGE plpgsql AS $$
DECLARE
    unused boolean := forebay.refuse(CASE
        WHEN num_nulls(NEW.queue, NEW.kind, NEW.payload, NEW.run_at, NEW.max_attempts) > 0
            THEN 'queue, kind, payload, run_at and max_attempts must not be NULL'
        WHEN NEW.options IS NOT NULL THEN 'options cannot be inserted; call the enqueue function'
        ELSE coalesce(forebay.fault(NEW.queue, NEW.kind, NEW.headers, NEW.run_at, NEW.max_attempts,
                                    NEW.priority, NEW.tenant, NEW.order_key),
                      forebay.ack_fault(NEW.queue, forebay.needs_ack(NEW.order_key, NULL))) END);
BEGIN
    NEW.payload_bytes := octet_length(NEW.payload::text);
    NEW.priority := coalesce(NEW.priority, 0);
    NEW.tenant := coalesce(NEW.tenant, '');
    NEW.laned := forebay.has_lane(NEW.priority, NEW.tenant);
    RETURN NEW;
END $$;
-- A writer that gives `laned` has checked the row itself, as Forebay's own all do.
CREATE TRIGGER enter BEFORE INSERT ON forebay.staged_jobs FOR EACH ROW WHEN (NEW.laned IS NULL)
    EXECUTE FUNCTION forebay.check_job();

CREATE FUNCTION forebay.edit_job() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    NEW.tenant := CASE TG_TABLE_NAME WHEN 'dead_jobs' THEN nullif(NEW.tenant, '') ELSE coalesce(NEW.tenant, '') END;
    PERFORM forebay.refuse(CASE
        WHEN num_nulls(NEW.queue, NEW.kind, NEW.payload, NEW.run_at, NEW.max_attempts, NEW.priority) > 0
            THEN 'queue, kind, payload, run_at, max_attempts and priority must not be NULL'
        ELSE forebay.fault(NEW.queue, NEW.kind, NEW.headers, NEW.run_at, NEW.max_attempts,
                           NEW.priority, NEW.tenant, NEW.order_key) END);
    NEW.payload_bytes := octet_length(NEW.payload::text);
    -- It may land behind the enqueuer's cursor, so it enters staging anew.
    IF TG_TABLE_NAME = 'staged_jobs' THEN
        NEW.xid := forebay.announce();
        NEW.laned := forebay.has_lane(NEW.priority, NEW.tenant);
    END IF;
    RETURN NEW;
END $$;
CREATE TRIGGER edit BEFORE UPDATE ON forebay.staged_jobs FOR EACH ROW EXECUTE FUNCTION forebay.edit_job();
CREATE TRIGGER edit BEFORE UPDATE ON forebay.scheduled_jobs FOR EACH ROW EXECUTE FUNCTION forebay.edit_job();
CREATE TRIGGER edit BEFORE UPDATE ON forebay.dead_jobs FOR EACH ROW EXECUTE FUNCTION forebay.edit_job();
CREATE TRIGGER edit BEFORE UPDATE OF queue, kind, payload, headers, run_at, max_attempts, priority, tenant, order_key
    ON forebay.in_flight_jobs FOR EACH ROW EXECUTE FUNCTION forebay.edit_job();
-- Bulk loaders often switch ordinary triggers off.
ALTER TABLE forebay.staged_jobs ENABLE ALWAYS TRIGGER enter, ENABLE ALWAYS TRIGGER edit;

CREATE FUNCTION forebay.ring_for_schedule() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    IF NOT pg_try_advisory_xact_lock_shared(hashtextextended('forebay.doorbell', 0)) THEN
        PERFORM forebay.ring('');
    END IF;
    RETURN NULL;
END $$;
CREATE TRIGGER ring BEFORE INSERT OR UPDATE ON forebay.scheduled_jobs FOR EACH STATEMENT
    EXECUTE FUNCTION forebay.ring_for_schedule();
