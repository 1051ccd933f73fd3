-- What is known about each queue. Operators write one table and the enqueuer the other, so an
-- operator's open transaction cannot hold up a resend.

-- NULL means the default.
CREATE TABLE forebay.queue_overrides (
    queue text COLLATE "C" PRIMARY KEY,
    lease interval,
    window_jobs integer,
    window_bytes bigint,
    dead_blocks_key boolean,
    -- Counts the changes to its limits and pauses, so that the enqueuer reads those only when it must.
    revision bigint NOT NULL DEFAULT 0
);

-- Names this installation's history: the server, its timeline, and this very schema in its database.
CREATE FUNCTION forebay.origin() RETURNS text LANGUAGE sql AS $$
    SELECT concat_ws('/', (SELECT system_identifier FROM pg_control_system()),
                     left(pg_walfile_name(pg_current_wal_insert_lsn()), 8),
                     (SELECT oid FROM pg_database WHERE datname = current_database()),
                     'forebay.migrations'::regclass::oid)
$$;

CREATE TABLE forebay.streams (
    queue text COLLATE "C" PRIMARY KEY,
    -- The first half of the queue's entry ids. It grows with every resend.
    epoch bigint NOT NULL DEFAULT 0,
    -- The origin in which the epoch began. Any other value brings a resend.
    origin text
);

CREATE VIEW forebay.queues AS
SELECT queue,
       coalesce(lease, '30 seconds') AS lease,
       coalesce(window_jobs, 20000) AS window_jobs,
       coalesce(window_bytes, 67108864) AS window_bytes,
       coalesce(dead_blocks_key, false) AS dead_blocks_key
FROM forebay.streams FULL JOIN forebay.queue_overrides USING (queue);

-- Internal: the name of the session that holds the leader's lock, if any does.
CREATE VIEW forebay.leader AS
SELECT coalesce(activity.application_name, 'backend ' || held.pid) AS name
FROM pg_locks AS held LEFT JOIN pg_stat_activity AS activity USING (pid)
WHERE held.locktype = 'advisory' AND held.granted AND held.objsubid = 1
  AND held.database = (SELECT oid FROM pg_database WHERE datname = current_database())
  AND (held.classid::bigint << 32 | held.objid::bigint) = hashtextextended('forebay.leader', 0);

-- Changes the settings that are given and keeps the others.
CREATE FUNCTION forebay.set_queue(
    queue text, lease interval DEFAULT NULL, window_jobs bigint DEFAULT NULL, window_bytes bigint DEFAULT NULL,
    dead_blocks_key boolean DEFAULT NULL
) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM forebay.refuse(forebay.fault(queue => coalesce(queue, ''))), forebay.ring('settings');
    IF extract(epoch FROM lease) NOT BETWEEN 1 AND 86400 THEN
        RAISE invalid_parameter_value USING MESSAGE = 'lease must be from 1 second to 24 hours';
    ELSIF window_jobs NOT BETWEEN 1 AND 1000000 THEN
        RAISE invalid_parameter_value USING MESSAGE = 'window must be from 1 to 1000000 jobs';
    ELSIF window_bytes NOT BETWEEN 1048576 AND 68719476736 THEN
        RAISE invalid_parameter_value USING MESSAGE =
            'window bytes must be from 1 MiB, the largest payload, to 64 GiB';
    END IF;
    INSERT INTO forebay.queue_overrides AS stored VALUES (queue, lease, window_jobs, window_bytes, dead_blocks_key)
    ON CONFLICT ON CONSTRAINT queue_overrides_pkey DO UPDATE SET
        lease = coalesce(excluded.lease, stored.lease),
        window_jobs = coalesce(excluded.window_jobs, stored.window_jobs),
        window_bytes = coalesce(excluded.window_bytes, stored.window_bytes),
        dead_blocks_key = coalesce(excluded.dead_blocks_key, stored.dead_blocks_key);
END $$;

INSERT INTO forebay.migrations (version) VALUES (4);
