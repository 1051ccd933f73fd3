-- Moves exactly these staged rows into flight, and returns their entries' fields.
-- $1 and $2 the rows' addresses and ids; $3 their epochs; the n-th row gets seq $4 + n.
-- A row that is locked, or has changed since the scan, stays. A repeat moves nothing.
WITH taken AS (
    DELETE FROM forebay.staged_jobs AS job
    USING unnest($1, $2, $3) WITH ORDINALITY AS batch (tid, id, epoch, n)
    -- The address finds the row and the id confirms it; `+ 0` keeps the planner off the index.
    WHERE job.ctid = batch.tid AND job.id + 0 = batch.id
      -- Locking writes to the row and the log, so it is done only where someone else has been.
      AND CASE WHEN job.xmax = 0 THEN true ELSE EXISTS (
          SELECT FROM forebay.staged_jobs WHERE ctid = job.ctid FOR UPDATE SKIP LOCKED) END
    RETURNING $4 + batch.n AS seq, batch.epoch, job.*
)
INSERT INTO forebay.in_flight_jobs (seq, epoch, id, queue, kind, payload, headers, max_attempts, priority, tenant, order_key, options,
        enqueued_at, payload_bytes, run_at, errors, attempt, recall_at)
SELECT seq, epoch, id, queue, kind, payload, headers, max_attempts, priority, tenant, order_key, options,
        enqueued_at, payload_bytes, run_at, errors, least(greatest(attempt, 0), 2147483646) + 1, forebay.deadline(options)
FROM taken
-- Recorded in a sequence, which leaves no dead row behind, so that no seq is given out twice.
WHERE (SELECT setval('forebay.entry_seq', $4 + cardinality($2))) IS NOT NULL
RETURNING seq, id, kind, attempt, max_attempts, CASE WHEN options ? 'private' THEN 'null' ELSE payload::text END,
    headers::text, options::text
