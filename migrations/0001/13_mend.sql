-- Finding jobs and mending them.

-- Internal: RFC 3339, in UTC and whole seconds.
CREATE FUNCTION forebay.time_text(moment timestamptz) RETURNS text LANGUAGE sql STABLE PARALLEL SAFE AS $$
    SELECT to_char(moment AT TIME ZONE 'UTC', 'YYYY-MM-DD"T"HH24:MI:SS"Z"')
$$;

-- Internal: the start of a payload, for a list.
CREATE FUNCTION forebay.preview(payload jsonb) RETURNS text LANGUAGE sql IMMUTABLE PARALLEL SAFE AS $$
    SELECT CASE WHEN length(payload::text) > 200 THEN left(payload::text, 200) || chr(8230) ELSE payload::text END
$$;

-- Lets one UPDATE of the view change the payloads and headers of waiting and dead jobs. A job that
-- is in flight or has ended is left as it is, and is not counted.
CREATE FUNCTION forebay.mend_job() RETURNS trigger LANGUAGE plpgsql SET enable_seqscan = off SET jit = off AS $$
DECLARE
    rest record := NEW;
    place text := OLD.state;
    was record;
BEGIN
    rest.payload := OLD.payload;
    rest.headers := OLD.headers;
    IF rest IS DISTINCT FROM OLD THEN
        PERFORM forebay.refuse('only the payload and the headers of a job can be changed');
    END IF;
    -- Each statement misses a job that moves under it. Only one look at all the tables cannot.
    WHILE place IN ('staged', 'scheduled', 'dead') LOOP
        SELECT payload, headers, 'staged' AS home INTO was FROM forebay.staged_jobs WHERE id = OLD.id FOR UPDATE;
        IF NOT FOUND THEN
            SELECT payload, headers, 'scheduled' AS home INTO was FROM forebay.scheduled_jobs WHERE id = OLD.id FOR UPDATE;
        END IF;
        IF NOT FOUND THEN
            SELECT payload, headers, 'dead' AS home INTO was FROM forebay.dead_jobs WHERE id = OLD.id FOR UPDATE;
        END IF;
        IF NOT FOUND THEN
            place := (SELECT state FROM forebay.job_rows WHERE id = OLD.id AND state <> 'in_flight' LIMIT 1);
            CONTINUE;
        END IF;

        -- The new values were made from the old ones, and would undo the other change.
        IF (was.payload, was.headers) IS DISTINCT FROM (OLD.payload, OLD.headers) THEN
            RAISE serialization_failure USING MESSAGE = format('job %s was changed meanwhile; run the UPDATE again', OLD.id);
        END IF;
        PERFORM forebay.refuse(format('job %s: ', OLD.id) || forebay.size_fault(octet_length(NEW.payload::text)));
        CASE was.home
        WHEN 'staged' THEN
            UPDATE forebay.staged_jobs SET payload = NEW.payload, headers = NEW.headers WHERE id = OLD.id;
        WHEN 'scheduled' THEN
            UPDATE forebay.scheduled_jobs SET payload = NEW.payload, headers = NEW.headers WHERE id = OLD.id;
        ELSE
            UPDATE forebay.dead_jobs SET payload = NEW.payload, headers = NEW.headers WHERE id = OLD.id;
        END CASE;
        RETURN NEW;
    END LOOP;
    RETURN NULL;
END $$;
CREATE TRIGGER mend INSTEAD OF UPDATE ON forebay.jobs FOR EACH ROW EXECUTE FUNCTION forebay.mend_job();
