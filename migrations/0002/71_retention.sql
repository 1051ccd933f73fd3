-- The history of a queue's jobs, and how long dead jobs are kept.
--
-- A job enters the history in the transaction that removes its row, so it is always in one of the two.

ALTER TABLE forebay.queue_overrides ADD keep_history interval, ADD keep_dead interval;
CREATE INDEX queue_overrides_keep_dead ON forebay.queue_overrides (queue) WHERE keep_dead IS NOT NULL;

CREATE OR REPLACE VIEW forebay.queues AS
SELECT queue,
       coalesce(lease, '30 seconds') AS lease,
       coalesce(window_jobs, 20000) AS window_jobs,
       coalesce(window_bytes, 67108864) AS window_bytes,
       coalesce(dead_blocks_key, false) AS dead_blocks_key,
       coalesce(chosen.delivery, stream.delivery, 'stream') AS delivery, chosen.list_key, keep_history, keep_dead
FROM forebay.streams AS stream FULL JOIN forebay.queue_overrides AS chosen USING (queue);

ALTER FUNCTION forebay.set_queue RENAME TO replaced_set_queue;

-- Changes the settings that are given and keeps the others. A new `delivery` also resets `list_key`.
-- Zero switches `keep_history` or `keep_dead` off: there is no history, or dead jobs never expire.
CREATE FUNCTION forebay.set_queue(
    queue text, lease interval DEFAULT NULL, window_jobs bigint DEFAULT NULL, window_bytes bigint DEFAULT NULL,
    dead_blocks_key boolean DEFAULT NULL, delivery text DEFAULT NULL, list_key text DEFAULT NULL,
    keep_history interval DEFAULT NULL, keep_dead interval DEFAULT NULL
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
        WHEN nullif(keep_history, '0') NOT BETWEEN '1 second' AND '3653 days' THEN 'keep_history must be from 1 second to 10 years'
        WHEN nullif(keep_dead, '0') NOT BETWEEN '1 second' AND '3653 days' THEN 'keep_dead must be from 1 second to 10 years'
    END)), forebay.ring('settings');
    INSERT INTO forebay.queue_overrides AS stored
        (queue, lease, window_jobs, window_bytes, dead_blocks_key, delivery, list_key, keep_history, keep_dead)
    VALUES (queue, lease, window_jobs, window_bytes, dead_blocks_key, delivery, list_key,
            nullif(keep_history, '0'), nullif(keep_dead, '0'))
    ON CONFLICT ON CONSTRAINT queue_overrides_pkey DO UPDATE SET
        lease = coalesce(excluded.lease, stored.lease),
        window_jobs = coalesce(excluded.window_jobs, stored.window_jobs),
        window_bytes = coalesce(excluded.window_bytes, stored.window_bytes),
        dead_blocks_key = coalesce(excluded.dead_blocks_key, stored.dead_blocks_key),
        delivery = coalesce(excluded.delivery, stored.delivery),
        list_key = CASE WHEN excluded.delivery IS NULL OR excluded.delivery = stored.delivery
                        THEN coalesce(excluded.list_key, stored.list_key) ELSE excluded.list_key END,
        keep_history = nullif(coalesce(set_queue.keep_history, stored.keep_history), '0'),
        keep_dead = nullif(coalesce(set_queue.keep_dead, stored.keep_dead), '0');
    PERFORM forebay.refuse(forebay.ack_fault(queue, CASE
        WHEN lease IS NOT NULL THEN 'a lease'
        WHEN (SELECT own.dead_blocks_key FROM forebay.queues AS own WHERE own.queue = set_queue.queue) THEN 'dead_blocks_key'
        WHEN EXISTS (SELECT FROM forebay.flow_overrides AS rule WHERE rule.queue = set_queue.queue AND concurrency IS NOT NULL)
            THEN 'its concurrency limit' END));
END $$;
DO $$ BEGIN PERFORM forebay.finish_replacing('set_queue'); END $$;

-- NULL for as long as the job has a row.
ALTER TABLE forebay.records ADD payload jsonb;

CREATE TABLE forebay.history_entries (
    -- Not unique: COPY can give two jobs one id, and that must not stop their queue.
    id bigint NOT NULL,
    enqueued_at timestamptz NOT NULL,
    run_at timestamptz NOT NULL,
    ended_at timestamptz NOT NULL,
    attempt integer NOT NULL,
    max_attempts integer NOT NULL,
    priority integer NOT NULL,
    payload_bytes integer NOT NULL,
    -- Otherwise it was cancelled, or it was dead and has been deleted.
    is_completed boolean NOT NULL,
    handed_off boolean NOT NULL DEFAULT false,
    queue text COLLATE "C" NOT NULL,
    kind text COLLATE "C" NOT NULL,
    tenant text COLLATE "C" NOT NULL,
    order_key text COLLATE "C",
    payload jsonb,
    headers jsonb,
    options jsonb,
    errors jsonb,
    died_at timestamptz
) WITH (autovacuum_vacuum_scale_factor = 0.05);
CREATE INDEX history_entries_id ON forebay.history_entries (id);
CREATE INDEX history_entries_cancelled ON forebay.history_entries (id) WHERE NOT is_completed;
CREATE INDEX history_entries_by_age ON forebay.history_entries (queue, ended_at);
ALTER TABLE forebay.history_entries REPLICA IDENTITY FULL, ALTER payload SET STATISTICS 0, ALTER headers SET STATISTICS 0;
DO $$ BEGIN
    ALTER TABLE forebay.history_entries ALTER payload SET COMPRESSION lz4;
EXCEPTION WHEN feature_not_supported THEN NULL; -- This server was built without it.
END $$;

-- Internal: the payload that outlives a job. A private one does not.
CREATE FUNCTION forebay.kept_payload(payload jsonb, options jsonb) RETURNS jsonb LANGUAGE sql STABLE AS $$
    SELECT CASE WHEN options ? 'private' THEN NULL ELSE forebay.payload_of(payload, options) END
$$;

-- Internal: whether `archive` has anything to do for a job.
CREATE FUNCTION forebay.is_archived(of_queue text, options jsonb) RETURNS boolean LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN (options ?| '{track_for,payload_key}') IS TRUE
        OR EXISTS (SELECT FROM forebay.queue_overrides WHERE queue = of_queue COLLATE "C" AND keep_history IS NOT NULL);
END $$;

-- Internal: to be called with the row of a job that was alive, in the transaction in which it becomes
-- `completed` or `cancelled`. It keeps what outlives the job, deletes a payload that is stored apart, and
-- returns that state. It needs the owner's rights.
CREATE FUNCTION forebay.archive(job record, fate text, attempts integer, history jsonb) RETURNS text LANGUAGE plpgsql AS $$
BEGIN
    IF job.options ? 'track_for' THEN
        UPDATE forebay.records SET payload = forebay.kept_payload(job.payload, job.options) WHERE id = job.id;
    END IF;
    INSERT INTO forebay.history_entries (id, enqueued_at, run_at, ended_at, attempt, max_attempts, priority, payload_bytes,
        is_completed, queue, kind, tenant, order_key, payload, headers, options, errors)
    SELECT job.id, job.enqueued_at, job.run_at, clock_timestamp(), attempts, job.max_attempts, job.priority, job.payload_bytes,
        fate = 'completed', job.queue, job.kind, job.tenant, job.order_key, forebay.kept_payload(job.payload, job.options),
        job.headers, job.options, history
    WHERE forebay.is_archived(job.queue, NULL);
    IF job.options ? 'payload_key' THEN
        PERFORM forebay.delete_payloads(ARRAY[forebay.payload_key(job.options)]);
    END IF;
    RETURN fate;
END $$;

-- Internal: `archive` for the leader, which has withdrawn this cancelled job before its attempt ran.
CREATE FUNCTION forebay.archive_withdrawn(job record) RETURNS text LANGUAGE plpgsql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM forebay.require_enqueuer();
    RETURN forebay.archive(job, 'cancelled', job.attempt - 1, job.errors);
END $$;

-- As `archive`, for dead jobs. It is a trigger because people also delete from that table by hand.
CREATE FUNCTION forebay.archive_dead() RETURNS trigger LANGUAGE plpgsql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp SET jit = off SET plan_cache_mode = force_generic_plan
SET enable_seqscan = off SET enable_hashjoin = off SET enable_mergejoin = off
AS $$
BEGIN
    WITH ended AS (
        SELECT * FROM (
            SELECT *, (SELECT keep_history IS NOT NULL FROM forebay.queue_overrides WHERE queue = gone.queue) AS has_history
            FROM gone OFFSET 0
        ) AS job
        -- One that is staged has been retried.
        WHERE CASE WHEN has_history OR options ? 'track_for' THEN (SELECT true FROM forebay.staged_jobs WHERE id = job.id) IS NULL END
    ), tracked AS (
        UPDATE forebay.records AS stored SET payload = forebay.kept_payload(ended.payload, options)
        FROM ended WHERE options ? 'track_for' AND stored.id BETWEEN ended.id AND ended.id
    )
    INSERT INTO forebay.history_entries (id, enqueued_at, run_at, ended_at, attempt, max_attempts, priority, payload_bytes,
        is_completed, queue, kind, tenant, order_key, payload, headers, options, errors, died_at)
    SELECT id, enqueued_at, run_at, clock_timestamp(), attempt, max_attempts, priority, payload_bytes,
        false, queue, kind, coalesce(tenant, ''), order_key, forebay.kept_payload(payload, options), headers, options, errors, died_at
    FROM ended WHERE has_history;
    RETURN NULL;
END $$;
CREATE TRIGGER archive AFTER DELETE ON forebay.dead_jobs REFERENCING OLD TABLE AS gone
    FOR EACH STATEMENT EXECUTE FUNCTION forebay.archive_dead();

-- Internal: the history with its states. Each is a constant, so that a search for another state skips it.
CREATE VIEW forebay.history_rows AS
SELECT *, text 'completed' AS state FROM forebay.history_entries WHERE is_completed
UNION ALL
SELECT *, 'cancelled' FROM forebay.history_entries WHERE NOT is_completed;

CREATE VIEW forebay.job_history AS
SELECT id, queue, kind, state, attempt, payload, headers, enqueued_at, run_at, ended_at, died_at, handed_off,
       errors -> -1 ->> 'error' AS last_error, coalesce(errors, '[]') AS errors, priority, nullif(tenant, '') AS tenant,
       order_key, options ->> 'unique_key' AS unique_key, (options -> 'workflow')::bigint AS workflow
FROM forebay.history_rows;

CREATE OR REPLACE VIEW forebay.jobs AS
SELECT id, queue, kind, state, attempt, forebay.allowed_attempts(kind, max_attempts, options) AS max_attempts,
       forebay.payload_of(payload, options) AS payload, headers, run_at, enqueued_at,
       errors -> -1 ->> 'error' AS last_error, coalesce(errors, '[]') AS errors,
       priority, nullif(tenant, '') AS tenant, order_key, options ->> 'unique_key' AS unique_key,
       forebay.deadline(options) AS expires_at
FROM (
    TABLE forebay.job_rows
    UNION ALL
    SELECT id, queue, kind, payload, headers, run_at, max_attempts, priority, tenant, order_key, options, attempt,
           errors, enqueued_at, state
    FROM forebay.history_rows
    UNION ALL
    SELECT id, queue, kind, payload, NULL, NULL, max_attempts, priority, tenant, order_key, NULL, attempt,
           errors, enqueued_at, state
    FROM forebay.records AS record WHERE state IS NOT NULL
        AND NOT EXISTS (SELECT FROM forebay.history_entries WHERE id = record.id OFFSET 0)
    UNION ALL
    -- Someone deleted its row.
    SELECT id, queue, kind, payload, NULL, NULL, max_attempts, priority, tenant, order_key, NULL, 0,
           NULL, enqueued_at, 'cancelled'
    FROM forebay.records AS record WHERE state IS NULL
        AND NOT EXISTS (SELECT FROM forebay.job_rows WHERE id = record.id AND options IS NOT NULL)
        AND NOT EXISTS (SELECT FROM forebay.history_entries WHERE id = record.id OFFSET 0)
) AS every_job;

-- Internal: deletes up to `most` entries, or about `most_bytes` of their payloads, that are past their
-- queue's time or whose queue keeps no history any more. Returns whether there may be more.
CREATE FUNCTION forebay.prune_history(most integer, most_bytes bigint) RETURNS boolean LANGUAGE plpgsql
SET enable_bitmapscan = off SET enable_sort = off SET plan_cache_mode = force_generic_plan
AS $$
DECLARE
    due tid[];
    seen bigint;
BEGIN
    -- It steps from one queue's oldest entry to the next one's, so a queue that has none costs nothing.
    WITH RECURSIVE oldest AS (
        (SELECT queue, ended_at FROM forebay.history_entries ORDER BY queue, ended_at LIMIT 1)
        UNION ALL
        SELECT next.* FROM oldest, LATERAL (
            SELECT queue, ended_at FROM forebay.history_entries WHERE queue > oldest.queue ORDER BY queue, ended_at LIMIT 1) AS next
    )
    SELECT array_agg(ctid) FILTER (WHERE bytes_before < most_bytes), count(*) INTO due, seen FROM (
        SELECT entry.ctid, sum(payload_bytes) OVER (ROWS UNBOUNDED PRECEDING) - payload_bytes AS bytes_before
        FROM oldest, LATERAL (
            SELECT coalesce((SELECT now() - keep_history FROM forebay.queue_overrides WHERE queue = oldest.queue), 'infinity') OFFSET 0
        ) AS kept (since), LATERAL (
            SELECT ctid, payload_bytes FROM forebay.history_entries
            WHERE oldest.ended_at <= since AND queue = oldest.queue AND ended_at <= since ORDER BY ended_at OFFSET 0
        ) AS entry LIMIT most
    ) AS page;
    DELETE FROM forebay.history_entries WHERE ctid = ANY (due);
    RETURN seen = most OR seen > coalesce(cardinality(due), 0);
END $$;

-- Jobs that have an order key are apart, so that the ones which must stay are never read.
CREATE INDEX dead_jobs_expiry ON forebay.dead_jobs ((order_key IS NOT NULL), queue, died_at);

-- Internal: as `prune_history`, for the dead jobs that are past their queue's `keep_dead`. Each ends as
-- if it were cancelled. One that holds up its order key stays, or the later jobs would run without it.
CREATE FUNCTION forebay.prune_dead(most integer, most_bytes bigint) RETURNS boolean LANGUAGE plpgsql
SET enable_bitmapscan = off SET enable_sort = off SET plan_cache_mode = force_generic_plan
AS $$
DECLARE
    due tid[];
    seen bigint;
    members bigint[];
BEGIN
    SELECT array_agg(ctid) FILTER (WHERE bytes_before < most_bytes), count(*) INTO due, seen FROM (
        SELECT job.ctid, sum(payload_bytes) OVER (ROWS UNBOUNDED PRECEDING) - payload_bytes AS bytes_before
        FROM forebay.queue_overrides AS chosen, unnest(ARRAY[false, nullif(true, dead_blocks_key)]) AS has_key, LATERAL (
            SELECT ctid, payload_bytes FROM forebay.dead_jobs
            WHERE (order_key IS NOT NULL) = has_key AND queue = chosen.queue AND died_at <= now() - keep_dead
            ORDER BY order_key IS NOT NULL, queue, died_at FOR UPDATE SKIP LOCKED
        ) AS job
        WHERE keep_dead IS NOT NULL AND EXISTS (SELECT FROM forebay.dead_jobs) LIMIT most
    ) AS page;
    IF due IS NULL THEN
        RETURN false;
    END IF;
    WITH gone AS (DELETE FROM forebay.dead_jobs WHERE ctid = ANY (due) RETURNING id, kind, options, attempt, errors)
    SELECT array_agg(id) FILTER (WHERE options ? 'workflow') INTO members FROM (
        SELECT id, options, CASE WHEN options ?| '{unique_key,track_for}'
            THEN forebay.conclude('cancelled', id, kind, options - 'workflow', attempt, errors) END FROM gone
    ) AS concluded;
    PERFORM forebay.mark_members(members, 'cancelled') WHERE members IS NOT NULL;
    RAISE LOG 'Forebay deleted % dead jobs that were past keep_dead', cardinality(due);
    RETURN seen = most OR seen > cardinality(due);
END $$;
