-- What is known about each queue. Operators write one table and the enqueuer the other, so an
-- operator's open transaction cannot hold up a resend.

-- NULL means the default.
CREATE TABLE forebay.queue_overrides (
    queue text COLLATE "C" PRIMARY KEY,
    lease interval,
    window_jobs integer,
    window_bytes bigint,
    dead_blocks_key boolean,
    delivery text,
    list_key text,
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
    origin text,
    -- Where the jobs of this epoch go. They follow the settings once the jobs in flight have ended.
    delivery text,
    list_key text,
    -- Why the last leader could not send its jobs, a few seconds ago. For operators only.
    obstacle text
);

CREATE VIEW forebay.queues AS
SELECT queue,
       coalesce(lease, '30 seconds') AS lease,
       coalesce(window_jobs, 20000) AS window_jobs,
       coalesce(window_bytes, 67108864) AS window_bytes,
       coalesce(dead_blocks_key, false) AS dead_blocks_key,
       coalesce(chosen.delivery, stream.delivery, 'stream') AS delivery, chosen.list_key
FROM forebay.streams AS stream FULL JOIN forebay.queue_overrides AS chosen USING (queue);

-- Internal: the name of the session that holds the leader's lock, if any does.
CREATE VIEW forebay.leader AS
SELECT coalesce(activity.application_name, 'backend ' || held.pid) AS name
FROM pg_locks AS held LEFT JOIN pg_stat_activity AS activity USING (pid)
WHERE held.locktype = 'advisory' AND held.granted AND held.objsubid = 1
  AND held.database = (SELECT oid FROM pg_database WHERE datname = current_database())
  AND (held.classid::bigint << 32 | held.objid::bigint) = hashtextextended('forebay.leader', 0);

-- Internal: why a queue cannot have this feature, if it is handed off to a list. Otherwise NULL.
CREATE FUNCTION forebay.ack_fault(queue text, feature text) RETURNS text LANGUAGE plpgsql STABLE STRICT
SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    RETURN (SELECT format('%s needs an acknowledgement, which queue %s never gets: its delivery is %s',
                          feature, own.queue, delivery)
            FROM forebay.queues AS own WHERE own.queue = ack_fault.queue AND delivery IN ('list', 'sidekiq'));
END $$;

-- Internal: the first of a job's features that needs an acknowledgement, or NULL.
CREATE FUNCTION forebay.needs_ack(order_key text, options jsonb) RETURNS text LANGUAGE sql IMMUTABLE AS $$
    SELECT CASE
        WHEN order_key IS NOT NULL THEN 'order_key'
        WHEN options IS NULL THEN NULL
        WHEN options ? 'unique_key' AND NOT options ?| '{unique_for,debounce}' THEN 'unique_key without unique_for'
        WHEN options ? 'track_for' THEN 'track_for'
        WHEN options ? 'private' THEN 'private'
        WHEN options ? 'timeout' THEN 'timeout'
        WHEN options ? 'backoff' THEN 'backoff'
    END
$$;

-- Changes the settings that are given and keeps the others. A new `delivery` also resets `list_key`.
CREATE FUNCTION forebay.set_queue(
    queue text, lease interval DEFAULT NULL, window_jobs bigint DEFAULT NULL, window_bytes bigint DEFAULT NULL,
    dead_blocks_key boolean DEFAULT NULL, delivery text DEFAULT NULL, list_key text DEFAULT NULL
) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM forebay.refuse(coalesce(forebay.fault(queue => coalesce(queue, '')), CASE
        WHEN extract(epoch FROM lease) NOT BETWEEN 1 AND 86400 THEN 'lease must be from 1 second to 24 hours'
        WHEN window_jobs NOT BETWEEN 1 AND 1000000 THEN 'window must be from 1 to 1000000 jobs'
        WHEN window_bytes NOT BETWEEN 1048576 AND 68719476736
            THEN 'window bytes must be from 1 MiB, the largest payload, to 64 GiB'
        WHEN delivery NOT IN ('stream', 'postgres', 'list', 'sidekiq')
            THEN 'delivery must be stream, postgres, list or sidekiq'
        WHEN list_key IS NOT NULL AND (delivery IN ('list', 'sidekiq')) IS NOT TRUE
            THEN 'list_key must be given together with the delivery list or sidekiq'
        WHEN octet_length(list_key) NOT BETWEEN 1 AND 256 OR list_key COLLATE "C" ~ '[^!-~]'
            OR list_key !~ '^[^{}]*([{][^{}]+[}][^{}]*)?$'
            THEN 'list_key must be 1 to 256 printable ASCII characters, with braces only as one {tag}'
    END)), forebay.ring('settings');
    INSERT INTO forebay.queue_overrides AS stored
    VALUES (queue, lease, window_jobs, window_bytes, dead_blocks_key, delivery, list_key)
    ON CONFLICT ON CONSTRAINT queue_overrides_pkey DO UPDATE SET
        lease = coalesce(excluded.lease, stored.lease),
        window_jobs = coalesce(excluded.window_jobs, stored.window_jobs),
        window_bytes = coalesce(excluded.window_bytes, stored.window_bytes),
        dead_blocks_key = coalesce(excluded.dead_blocks_key, stored.dead_blocks_key),
        delivery = coalesce(excluded.delivery, stored.delivery),
        list_key = CASE WHEN excluded.delivery IS NULL OR excluded.delivery = stored.delivery
                        THEN coalesce(excluded.list_key, stored.list_key) ELSE excluded.list_key END;
    PERFORM forebay.refuse(forebay.ack_fault(queue, CASE
        WHEN lease IS NOT NULL THEN 'a lease'
        WHEN (SELECT own.dead_blocks_key FROM forebay.queues AS own WHERE own.queue = set_queue.queue) THEN 'dead_blocks_key'
        WHEN EXISTS (SELECT FROM forebay.flow_overrides AS rule WHERE rule.queue = set_queue.queue AND concurrency IS NOT NULL)
            THEN 'its concurrency limit' END));
END $$;
