-- Moves exactly these staged rows into flight, and returns each one's place in $2 and its entry's fields.
-- $1 the rows' addresses; $2 their ids, ascending; $3 and $4 each id's epoch and seq; $5 the last seq;
-- $6 those of their queues that deliver from Postgres, whose jobs go on offer at once; $7 those that
-- go to Sidekiq, whose jobs get its keys in place of their headers; $8 all that are handed off, whose
-- jobs cannot be tracked.
-- A row that is locked, or has changed since the scan, stays. A repeat moves nothing.
WITH taken AS (
    DELETE FROM forebay.staged_jobs AS job
    -- The address finds the row and the id confirms it. A binary search costs far less than a join.
    WHERE ctid = ANY ($1) AND $2[width_bucket(id, $2)] = id + 0
      -- Once a test runner has emptied the tables, the epochs are void, and jobs wait for new ones.
      AND EXISTS (SELECT FROM forebay.streams)
      -- Locking writes to the row and the log, so it is done only where someone else has been.
      AND CASE WHEN job.xmax = 0 THEN true ELSE EXISTS (
          SELECT FROM forebay.staged_jobs WHERE ctid = job.ctid FOR UPDATE SKIP LOCKED) END
    -- The columns of fixed width come first, because Postgres then finds them without walking the row.
    RETURNING CASE WHEN attempt < 0 THEN 1 WHEN attempt < 2147483647 THEN attempt + 1 ELSE attempt END AS attempt,
        run_at, width_bucket(id, $2) AS n, :job_columns, tenant, errors
), policies AS MATERIALIZED (
    -- They are read in this statement, so that a policy which committed before a job always applies to it.
    SELECT jsonb_object_agg(kind, options) AS by_kind,
           jsonb_object_agg(kind, jsonb_build_object('track_for', options -> 'track_for', 'tracked_by_kind', true))
               FILTER (WHERE options ? 'track_for') AS tracking
    FROM (SELECT DISTINCT kind FROM taken WHERE EXISTS (SELECT FROM forebay.kind_options)) AS kinds,
         LATERAL (SELECT options FROM forebay.kind_options WHERE kind = kinds.kind OFFSET 0) AS policy
), job AS NOT MATERIALIZED (
    SELECT attempt, run_at, n, :columns_but_options, tenant, errors, options AS own_options, is_tracked_by_kind,
        CASE WHEN is_tracked_by_kind THEN ((SELECT tracking FROM policies) -> kind) || coalesce(options, '{}')
             ELSE options END AS options
    FROM (SELECT *, (SELECT tracking FROM policies) ? kind AND queue <> ALL ($8) AND (options ? 'track_for') IS NOT TRUE
                    AS is_tracked_by_kind FROM taken) AS job
), offered AS (
    INSERT INTO forebay.leases (queue, seq, epoch)
    SELECT queue, $4[n], $3[n] FROM taken
    WHERE (SELECT count(pg_notify('forebay.offers', name)) > 0 FROM unnest($6) AS name) AND queue = ANY ($6)
), moved AS (
    INSERT INTO forebay.in_flight_jobs (seq, epoch, :job_columns, tenant, run_at, errors, attempt, recall_at)
    SELECT $4[n], $3[n], :job_columns, tenant, run_at, errors, attempt, forebay.deadline(own_options)
    FROM job
    -- Recorded in a sequence, which leaves no dead row behind, so that no seq is given out twice.
    WHERE (SELECT setval('forebay.entry_seq', $5)) IS NOT NULL
      AND (SELECT forebay.open_records(array_agg(
               (id, queue, kind, max_attempts, priority, tenant, order_key, enqueued_at)::forebay.new_record))
           FROM job WHERE (SELECT tracking FROM policies) IS NOT NULL AND is_tracked_by_kind) IS NOT FALSE
)
-- No row is sent until the inserts above are done too.
-- The usual numbers are left NULL, which costs nothing to send. `Fields::from_columns` puts them back.
SELECT n, kind, nullif(attempt, 1),
    -- As `stated_attempts`, which Postgres would not inline here.
    CASE WHEN max_attempts <> 12 OR own_options ? 'own_attempts' THEN max_attempts
         ELSE ((SELECT by_kind FROM policies) -> kind -> 'max_attempts')::integer END,
    CASE WHEN options ? 'private' OR queue = ANY ($6) THEN 'null' ELSE forebay.payload_of(payload, options) END,
    CASE WHEN queue = ANY ($7) THEN forebay.sidekiq_keys(kind, forebay.payload_of(payload, options), headers, max_attempts)
         ELSE headers END::text,
    options::text, ((SELECT by_kind FROM policies) -> kind -> 'timeout')::float8,
    enqueued_at, nullif(run_at, enqueued_at), nullif(priority, 0), nullif(tenant, ''), order_key
FROM job
