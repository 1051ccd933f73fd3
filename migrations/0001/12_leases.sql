-- Delivery without Redis: what stands in for a stream's entries, and what workers do with them.

-- One row for each job in flight, from its move until its acknowledgement. As in a stream, a job
-- whose row here is gone has succeeded. Keeping the two apart means that a lease never rewrites a
-- payload, and that no application's transaction can hold up a renewal.
CREATE TABLE forebay.leases (
    seq bigint,
    epoch bigint NOT NULL,
    -- NULL until a worker takes it.
    until timestamptz,
    cancelled boolean NOT NULL DEFAULT false,
    queue text COLLATE "C",
    -- NULL while it is on offer, and empty once the enqueuer has withdrawn it.
    holder text COLLATE "C",
    PRIMARY KEY (queue, seq)
    -- Leaves each page the room to lease all of its rows without touching the index.
) WITH (fillfactor = 35, autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 10000);
CREATE INDEX leases_cancelled ON forebay.leases (queue) WHERE cancelled;

-- The workers that have lately looked for leases.
CREATE TABLE forebay.lease_workers (
    name text COLLATE "C" PRIMARY KEY,
    queues text[] NOT NULL,
    seen_at timestamptz NOT NULL
);

-- Internal: these leases' keys, to join to by ANY and BETWEEN. With `=`, a plan that was made while
-- the table was small would read all of the queue's leases at every call.
CREATE FUNCTION forebay.lease_keys(of_queue text, seqs bigint[]) RETURNS TABLE (queue text[], seq bigint, n bigint)
LANGUAGE sql IMMUTABLE AS $$
    SELECT ARRAY[queue], seq, n
    FROM unnest(array_fill(of_queue, ARRAY[cardinality(seqs)]), seqs) WITH ORDINALITY AS key (queue, seq, n)
$$;

-- Internal: for each of these queues, its delivery, and the first seq on offer after the given one.
CREATE FUNCTION forebay.find_offers(worker text, queues text[], afters bigint[])
RETURNS TABLE (delivery text, first bigint) LANGUAGE plpgsql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off
SET plan_cache_mode = force_generic_plan
AS $$
BEGIN
    IF NOT EXISTS (SELECT FROM forebay.lease_workers WHERE name = worker AND seen_at > now() - interval '5 seconds')
        AND EXISTS (SELECT FROM forebay.streams AS own WHERE queue = ANY (find_offers.queues) AND own.delivery = 'postgres')
    THEN
        INSERT INTO forebay.lease_workers VALUES (worker, queues, now())
        ON CONFLICT (name) DO UPDATE SET seen_at = excluded.seen_at;
    END IF;
    RETURN QUERY
    SELECT (SELECT own.delivery FROM forebay.streams AS own WHERE queue = ask.queue),
           (SELECT seq FROM forebay.leases WHERE queue = ask.queue AND seq > ask.after AND holder IS NULL
            ORDER BY seq LIMIT 1)
    FROM unnest(queues, afters) WITH ORDINALITY AS ask (queue, after, n) ORDER BY n;
END $$;

-- Internal: leases up to `most` of a queue's jobs after the seq `after`. One whose row someone has
-- deleted comes with a NULL id. A repeat takes further jobs; `held_leases` finds those of a lost reply.
CREATE FUNCTION forebay.take_leases(worker text, from_queue text, after bigint, most integer)
RETURNS TABLE (
    seq bigint, id bigint, kind text, attempt integer, max_attempts integer, payload text, headers text,
    options text, run_at timestamptz, epoch bigint, kind_timeout float8
) LANGUAGE plpgsql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off
SET enable_hashjoin = off SET enable_mergejoin = off SET plan_cache_mode = force_generic_plan
AS $$
#variable_conflict use_column
DECLARE
    ends timestamptz := clock_timestamp() + (SELECT lease FROM forebay.queues WHERE queue = from_queue);
    timeouts jsonb := (SELECT jsonb_object_agg(kind, options -> 'timeout') FROM forebay.kind_options WHERE options ? 'timeout');
BEGIN
    RETURN QUERY
    WITH taken AS (
        UPDATE forebay.leases SET holder = worker, until = ends
        WHERE ctid = ANY (ARRAY(
            SELECT ctid FROM forebay.leases WHERE queue = from_queue AND seq > after AND holder IS NULL
            ORDER BY seq LIMIT most FOR UPDATE SKIP LOCKED))
        RETURNING seq, epoch
    )
    SELECT taken.seq, id, kind::text, attempt, max_attempts, CASE WHEN options ? 'private' THEN 'null' ELSE payload::text END,
           headers::text, options::text, run_at, taken.epoch, (timeouts -> kind)::float8
    FROM taken LEFT JOIN LATERAL (SELECT * FROM forebay.in_flight_jobs WHERE seq = taken.seq OFFSET 0) AS job ON true;
END $$;

-- Internal: the leases of a queue that a worker holds.
CREATE FUNCTION forebay.held_leases(worker text, from_queue text) RETURNS TABLE (epoch bigint, seq bigint)
LANGUAGE sql SECURITY DEFINER SET search_path = pg_catalog, pg_temp SET jit = off AS $$
    SELECT epoch, seq FROM forebay.leases WHERE queue = from_queue AND holder = worker
$$;

-- Internal: renews those of these leases that a worker still holds. Returns the queue's lease, the
-- places (from 0) of those that it has lost, the seqs of its cancelled jobs, and the queue's epoch.
-- Safe to repeat.
CREATE FUNCTION forebay.renew_leases(
    worker text, from_queue text, epochs bigint[], seqs bigint[],
    OUT lease_seconds float8, OUT lost bigint[], OUT cancelled_seqs bigint[], OUT current_epoch bigint
) LANGUAGE plpgsql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off
SET plan_cache_mode = force_generic_plan
AS $$
BEGIN
    SELECT extract(epoch FROM lease) INTO lease_seconds FROM forebay.queues WHERE queue = from_queue;
    SELECT epoch INTO current_epoch FROM forebay.streams WHERE queue = from_queue;
    -- A locked one is being acknowledged, reclaimed or told of a cancellation.
    UPDATE forebay.leases SET until = clock_timestamp() + make_interval(secs => lease_seconds)
    WHERE ctid = ANY (ARRAY(
        SELECT lease.ctid FROM unnest(seqs) AS ask (seq), LATERAL (
            SELECT ctid FROM forebay.leases WHERE queue = from_queue AND seq = ask.seq AND holder = worker
            FOR UPDATE SKIP LOCKED
        ) AS lease));
    lost := ARRAY(
        SELECT n - 1 FROM unnest(epochs, seqs) WITH ORDINALITY AS ask (epoch, seq, n)
        WHERE (SELECT holder = worker AND epoch = ask.epoch FROM forebay.leases
               WHERE queue = from_queue AND seq = ask.seq) IS NOT TRUE);
    cancelled_seqs := ARRAY(SELECT seq FROM forebay.leases WHERE queue = from_queue AND cancelled AND holder = worker);
END $$;

-- Internal: acknowledges these leases of one epoch, and returns how many there were. Safe to repeat.
CREATE FUNCTION forebay.end_leases(from_queue text, of_epoch bigint, seqs bigint[]) RETURNS bigint
LANGUAGE plpgsql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off
SET plan_cache_mode = force_generic_plan
AS $$
DECLARE
    ended bigint;
BEGIN
    DELETE FROM forebay.leases AS lease USING forebay.lease_keys(from_queue, seqs) AS key
    WHERE lease.queue = ANY (key.queue) AND lease.seq BETWEEN key.seq AND key.seq AND epoch = of_epoch AND holder <> '';
    GET DIAGNOSTICS ended = ROW_COUNT;
    RETURN ended;
END $$;

-- Internal: fails up to 1,000 attempts whose leases have run out, and returns how many.
CREATE FUNCTION forebay.expire_leases(from_queue text, first bigint, last bigint, error text) RETURNS bigint
LANGUAGE plpgsql AS $$
DECLARE
    epochs bigint[];
    seqs bigint[];
    locked bigint[];
    failed bigint;
BEGIN
    SELECT coalesce(array_agg(epoch), '{}'), coalesce(array_agg(seq), '{}') INTO epochs, seqs FROM (
        SELECT epoch, seq FROM forebay.leases WHERE queue = from_queue AND seq BETWEEN first AND last AND until < now()
        LIMIT 1000 FOR UPDATE SKIP LOCKED
    ) AS expired;
    SELECT array_agg(seqs[place]) FILTER (WHERE state = 'locked'), count(*) FILTER (WHERE state <> 'locked')
    INTO locked, failed
    FROM forebay.end_attempts(epochs, seqs, array_fill(text 'retry', ARRAY[cardinality(seqs)]),
                              array_fill(error, ARRAY[cardinality(seqs)]), '{}');
    DELETE FROM forebay.leases AS lease USING forebay.lease_keys(from_queue, seqs) AS key
    WHERE lease.queue = ANY (key.queue) AND lease.seq BETWEEN key.seq AND key.seq AND key.seq <> ALL (coalesce(locked, '{}'));
    RETURN failed;
END $$;

REVOKE EXECUTE ON FUNCTION forebay.find_offers, forebay.take_leases, forebay.held_leases, forebay.renew_leases,
    forebay.end_leases FROM PUBLIC;
