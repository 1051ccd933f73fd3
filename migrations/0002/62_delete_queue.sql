-- Deleting a queue.
--
-- The leader remembers each queue, so a queue's rows go only under the leader's lock: an operator asks,
-- and the leader does it and then forgets the queue. If no enqueuer leads, the operator takes the lock.
-- Its keys in Redis go afterwards, and until then a row in `deleted_queues` keeps them from being forgotten.

ALTER TABLE forebay.queue_overrides ADD deleting boolean NOT NULL DEFAULT false;

CREATE TABLE forebay.deleted_queues (
    queue text COLLATE "C",
    epoch bigint,
    list_key text,
    prefix text,
    PRIMARY KEY (queue, epoch)
);

-- Internal: whether a queue has a job that is not cancelled, or one is on its way into it or out of it.
CREATE FUNCTION forebay.has_jobs(name text) RETURNS boolean LANGUAGE sql STABLE SET enable_seqscan = on SET jit = off AS $$
    SELECT EXISTS (SELECT FROM forebay.job_rows WHERE queue = name COLLATE "C" AND state <> 'in_flight')
        OR EXISTS (SELECT FROM forebay.in_flight_jobs WHERE name COLLATE "C" IN (queue, move_to) AND NOT cancelled)
$$;

-- Internal: carries out a request to delete a queue, and returns whether it did. It does nothing while another
-- session leads, or a row is locked. If a job has arrived since the request, the request lapses.
CREATE FUNCTION forebay.finish_deleting(name text) RETURNS boolean LANGUAGE plpgsql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp SET lock_timeout = '100ms' SET jit = off AS $$
BEGIN
    PERFORM FROM forebay.queue_overrides WHERE queue = name AND deleting FOR UPDATE;
    IF NOT FOUND THEN
        RETURN false;
    ELSIF NOT pg_try_advisory_xact_lock(hashtextextended('forebay.leader', 0)) THEN
        RETURN false;
    ELSIF forebay.has_jobs(name) THEN
        UPDATE forebay.queue_overrides SET deleting = false WHERE queue = name;
        RETURN false;
    END IF;
    -- A worker that still runs one of these finds that it has lost its lease.
    WITH gone AS (
        DELETE FROM forebay.in_flight_jobs WHERE queue = name AND cancelled
        RETURNING forebay.conclude('cancelled', id, kind, options, attempt, errors),
                  forebay.delete_payloads(ARRAY[forebay.payload_key(options)])
    ), stream AS (
        DELETE FROM forebay.streams WHERE queue = name RETURNING *
    )
    INSERT INTO forebay.deleted_queues
    SELECT queue, epoch, list_key, prefix FROM stream WHERE epoch > 0 AND (prefix IS NOT NULL OR delivery <> 'postgres')
    ON CONFLICT DO NOTHING;
    DELETE FROM forebay.leases WHERE queue = name;
    DELETE FROM forebay.completions WHERE queue = name;
    DELETE FROM forebay.minute_completions WHERE queue = name;
    DELETE FROM forebay.rate_marks WHERE queue = name;
    DELETE FROM forebay.flow_overrides WHERE queue = name;
    DELETE FROM forebay.queue_overrides WHERE queue = name;
    RETURN true;
EXCEPTION WHEN lock_not_available THEN
    RETURN false;
END $$;

-- Internal: what would bring a deleted queue back, in words, or NULL.
CREATE FUNCTION forebay.feeder_fault(queue text) RETURNS text LANGUAGE sql STABLE AS $$
    SELECT format('%s feeds queue %s; remove it or give it another queue first', feeder, queue) FROM (
        SELECT 'schedule ' || name, own.queue FROM forebay.schedules AS own
        UNION ALL
        SELECT 'subscription ' || name, own.queue FROM forebay.subscriptions AS own
    ) AS own (feeder, target) WHERE target = queue ORDER BY feeder LIMIT 1
$$;

-- Deletes a queue that has no jobs, with its settings, limits, pauses and count. It answers:
--   deleted    it is gone as of the caller's commit, and the next leader removes its keys from Redis
--   requested  the leader deletes it just after the commit, unless a job arrives first; ask again to learn which
--   not_found  there is no such queue, or no longer
CREATE FUNCTION forebay.delete_queue(queue text) RETURNS text LANGUAGE plpgsql AS $$
BEGIN
    PERFORM forebay.refuse(coalesce(forebay.fault(queue => coalesce(queue, '')), forebay.feeder_fault(queue),
        CASE WHEN forebay.has_jobs(queue) THEN format('queue %s has jobs; cancel or move them first', queue) END));
    -- This waits for a leader that is deleting the queue, so that the request does not bring it back.
    PERFORM FROM forebay.queue_overrides AS own WHERE own.queue = delete_queue.queue FOR UPDATE;
    IF NOT EXISTS (SELECT FROM forebay.queues AS own WHERE own.queue = delete_queue.queue) THEN
        RETURN 'not_found';
    END IF;
    INSERT INTO forebay.queue_overrides (queue, deleting) VALUES (queue, true)
    ON CONFLICT ON CONSTRAINT queue_overrides_pkey DO UPDATE SET deleting = true;
    PERFORM forebay.ring('settings');
    RETURN CASE WHEN forebay.finish_deleting(queue) THEN 'deleted' ELSE 'requested' END;
END $$;

-- Internal: forgets the deleted queues whose keys have been removed, and returns up to 100 of the others.
CREATE FUNCTION forebay.next_deleted_queues(done_queues text[], done_epochs bigint[]) RETURNS SETOF forebay.deleted_queues
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    PERFORM forebay.require_enqueuer();
    DELETE FROM forebay.deleted_queues WHERE (queue, epoch) IN (SELECT * FROM unnest(done_queues, done_epochs));
    RETURN QUERY SELECT * FROM forebay.deleted_queues LIMIT 100;
END $$;
