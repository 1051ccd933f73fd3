-- The way in: the enqueue function, and the doorbell that wakes the enqueuer.

CREATE FUNCTION forebay.enqueue(
    kind text,
    payload jsonb DEFAULT '{}',
    queue text DEFAULT NULL,
    run_at timestamptz DEFAULT NULL,
    max_attempts integer DEFAULT NULL,
    headers jsonb DEFAULT NULL
) RETURNS bigint LANGUAGE plpgsql AS $$
DECLARE
    job_id bigint;
BEGIN
    -- The table would refuse these too, but its error quotes the row.
    IF kind IS NULL OR payload IS NULL THEN
        RAISE invalid_parameter_value USING MESSAGE =
            CASE WHEN kind IS NULL THEN 'kind' ELSE 'payload' END || ' must not be NULL';
    ELSIF octet_length(payload::text) > 1048576 THEN
        RAISE invalid_parameter_value USING MESSAGE =
            format('payload must be at most 1048576 bytes of JSON, but is %s', octet_length(payload::text));
    END IF;
    INSERT INTO forebay.staged_jobs AS job (kind, payload, queue, run_at, max_attempts, headers)
    VALUES (kind, payload, coalesce(queue, 'default'), coalesce(run_at, statement_timestamp()),
            coalesce(max_attempts, 12), headers)
    RETURNING job.id INTO job_id;
    RETURN job_id;
END $$;

CREATE FUNCTION forebay.ring() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    -- The setting has one name whatever the schema is called, hence the two halves.
    IF lower(coalesce(current_setting('forebay' || '.notify', true), '')) NOT IN ('off', 'false', 'no', '0') THEN
        PERFORM pg_notify('forebay.doorbell', '');
    END IF;
    RETURN NULL;
END $$;

-- NOTIFY takes a server-wide lock through its commit, so a writer rings only while the enqueuer
-- holds the doorbell key. Otherwise it holds that key shared, and the enqueuer keeps polling.
CREATE TRIGGER ring AFTER INSERT OR UPDATE ON forebay.staged_jobs FOR EACH STATEMENT
    WHEN (NOT pg_try_advisory_xact_lock_shared(hashtextextended('forebay.doorbell', 0)))
    EXECUTE FUNCTION forebay.ring();
CREATE TRIGGER ring AFTER INSERT OR UPDATE ON forebay.scheduled_jobs FOR EACH STATEMENT
    WHEN (NOT pg_try_advisory_xact_lock_shared(hashtextextended('forebay.doorbell', 0)))
    EXECUTE FUNCTION forebay.ring();

-- An updated row may land behind the enqueuer's cursor, so it enters staging anew.
CREATE FUNCTION forebay.restage() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    NEW.xid := pg_current_xact_id()::text::bigint;
    RETURN NEW;
END $$;
CREATE TRIGGER restage BEFORE UPDATE ON forebay.staged_jobs FOR EACH ROW
    EXECUTE FUNCTION forebay.restage();

INSERT INTO forebay.migrations (version) VALUES (2);
