-- Large payloads, which are written once.
--
-- A job's row moves from table to table, and Postgres would write its payload anew at each move. So a
-- payload of over 2,000 bytes goes to a table of its own. The row has NULL in its place, and the option
-- `payload_key`. `archive` and `complete_runs` delete the payload in the transaction that ends its job.
--
-- A payload of any size is also valid in the row itself, and then comes first.

CREATE TABLE forebay.payloads (
    -- It is random, so that only those who can read a job's row can read its payload, and so that no
    -- later job with the same id inherits the payload.
    key uuid PRIMARY KEY,
    -- Anyone may delete a job's row, so from `review_at` on `prune` looks whether the job is still there.
    job_id bigint NOT NULL,
    review_at timestamptz NOT NULL DEFAULT clock_timestamp() + '1 day',
    payload jsonb NOT NULL
) WITH (autovacuum_vacuum_scale_factor = 0.05, autovacuum_vacuum_threshold = 1000);
CREATE INDEX payloads_review ON forebay.payloads (review_at);
ALTER TABLE forebay.payloads ALTER payload SET STATISTICS 0;
DO $$ BEGIN
    ALTER TABLE forebay.payloads ALTER payload SET COMPRESSION lz4;
EXCEPTION WHEN feature_not_supported THEN NULL; -- This server was built without it.
END $$;

ALTER TABLE forebay.staged_jobs ALTER payload DROP NOT NULL;
ALTER TABLE forebay.scheduled_jobs ALTER payload DROP NOT NULL;
ALTER TABLE forebay.in_flight_jobs ALTER payload DROP NOT NULL;
ALTER TABLE forebay.blocked_jobs ALTER payload DROP NOT NULL;

-- Internal: the key of a job's row in `payloads`, or NULL.
CREATE FUNCTION forebay.payload_key(options jsonb) RETURNS uuid LANGUAGE sql IMMUTABLE PARALLEL SAFE AS $$
    SELECT (options ->> 'payload_key')::uuid
$$;

-- Internal: the payload with this key. It is STABLE, so it reads as of the statement that read the job's row.
CREATE FUNCTION forebay.read_payload(wanted uuid) RETURNS jsonb LANGUAGE plpgsql STABLE STRICT PARALLEL SAFE SECURITY DEFINER
SET search_path = pg_catalog, pg_temp SET enable_seqscan = off
AS $$
BEGIN
    RETURN (SELECT payload FROM forebay.payloads WHERE key = wanted);
END $$;

-- Internal: a job's payload, given those two columns of its row. It is inlined, so a small one costs no call.
CREATE FUNCTION forebay.payload_of(payload jsonb, options jsonb) RETURNS jsonb LANGUAGE sql STABLE PARALLEL SAFE AS $$
    SELECT coalesce(payload, forebay.read_payload(forebay.payload_key(options)))
$$;

-- Internal: deletes the payloads of jobs that have ended. It needs the owner's rights. Safe to repeat.
CREATE FUNCTION forebay.delete_payloads(keys uuid[]) RETURNS void LANGUAGE plpgsql STRICT
SET enable_seqscan = off SET jit = off SET plan_cache_mode = force_generic_plan
AS $$
BEGIN
    DELETE FROM forebay.payloads WHERE key = ANY (keys);
END $$;

-- Moves a new row's payload to `payloads`. As a trigger it serves every way of making a job.
CREATE FUNCTION forebay.detach_payload() RETURNS trigger LANGUAGE plpgsql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    new_key uuid;
BEGIN
    IF NEW.payload IS NULL OR jsonb_typeof(NEW.options) <> 'object' THEN
        RETURN NEW;
    END IF;
    new_key := gen_random_uuid();
    INSERT INTO forebay.payloads (key, job_id, payload) VALUES (new_key, NEW.id, NEW.payload);
    NEW.payload := NULL;
    NEW.options := coalesce(NEW.options, '{}') || jsonb_build_object('payload_key', new_key);
    RETURN NEW;
END $$;
-- Triggers fire in the order of their names, and `enter` must check and measure the payload first.
CREATE TRIGGER large_payload BEFORE INSERT ON forebay.staged_jobs FOR EACH ROW WHEN (NEW.payload_bytes > 2000)
    EXECUTE FUNCTION forebay.detach_payload();
CREATE TRIGGER large_payload BEFORE INSERT ON forebay.blocked_jobs FOR EACH ROW WHEN (NEW.payload_bytes > 2000)
    EXECUTE FUNCTION forebay.detach_payload();

-- Moves a payload back into its job's row, unless the row has been given another. A job whose payload
-- someone has deleted gets JSON's null, so that it can still die.
CREATE FUNCTION forebay.attach_payload() RETURNS trigger LANGUAGE plpgsql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp SET enable_seqscan = off
AS $$
DECLARE
    stored jsonb;
BEGIN
    DELETE FROM forebay.payloads WHERE key = forebay.payload_key(NEW.options) RETURNING payload INTO stored;
    NEW.payload := coalesce(NEW.payload, stored, 'null');
    NEW.options := NEW.options - 'payload_key';
    RETURN NEW;
END $$;
-- People read this table, and delete from it.
CREATE TRIGGER attach_payload BEFORE INSERT ON forebay.dead_jobs FOR EACH ROW WHEN (NEW.options ? 'payload_key')
    EXECUTE FUNCTION forebay.attach_payload();
-- An UPDATE of the payload makes the stored one useless. An UPDATE of the id makes it look abandoned,
-- since `prune` finds its job by `job_id`. So after either, the row holds the payload itself.
DO $$
DECLARE
    place text;
BEGIN
    FOREACH place IN ARRAY ARRAY['forebay.staged_jobs', 'forebay.scheduled_jobs', 'forebay.in_flight_jobs', 'forebay.blocked_jobs'] LOOP
        EXECUTE format($sql$
            CREATE TRIGGER attach_payload BEFORE UPDATE OF id, payload ON %s FOR EACH ROW WHEN (NEW.options ? 'payload_key')
                EXECUTE FUNCTION forebay.attach_payload()$sql$, place);
    END LOOP;
END $$;

-- Returns the payload, or NULL if the attempt must not run: it has ended, been cancelled or expired.
CREATE OR REPLACE FUNCTION forebay.start(job_id bigint, entry_id text) RETURNS jsonb LANGUAGE plpgsql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET jit = off
-- A caller that gave up would leave its backend waiting.
SET lock_timeout = '1s'
AS $$
DECLARE
    job forebay.in_flight_jobs := forebay.find_attempt(job_id, entry_id, locking => false);
BEGIN
    -- A lock is a write, whose commit waits for the disk. Only a record needs one.
    IF job.options ? 'track_for' THEN
        job := forebay.find_attempt(job_id, entry_id, locking => true);
    END IF;
    IF job.id IS NULL OR job.cancelled OR forebay.deadline(job.options) <= clock_timestamp() THEN
        RETURN NULL;
    ELSIF job.options ? 'track_for' THEN
        -- A rewound Redis can deliver an entry again while its first run, output stored, acknowledges.
        UPDATE forebay.records SET started_at = clock_timestamp(), started_seq = job.seq,
            output = CASE WHEN started_seq = job.seq THEN output END
        WHERE id = job_id;
    END IF;
    RETURN forebay.payload_of(job.payload, job.options);
END $$;
