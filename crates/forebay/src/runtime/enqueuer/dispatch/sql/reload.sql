-- The seq and the entry's fields of each in-flight row in the runs of seqs from $1 to $2.
-- $3 is whether they go to Sidekiq, and so get its keys in place of their headers.
SELECT seq, id, kind, attempt, forebay.stated_attempts(max_attempts, options, policy),
    CASE WHEN options ? 'private' THEN 'null' ELSE forebay.payload_of(payload, options) END,
    CASE WHEN $3 THEN forebay.sidekiq_keys(kind, forebay.payload_of(payload, options), headers, max_attempts)
         ELSE headers END::text,
    options::text, (policy -> 'timeout')::float8, enqueued_at, run_at, priority, nullif(tenant, ''), order_key
FROM unnest($1, $2) AS run (first, last),
LATERAL (
    SELECT *, (SELECT own.options FROM forebay.kind_options AS own WHERE own.kind = job.kind) AS policy
    FROM forebay.in_flight_jobs AS job WHERE seq BETWEEN run.first AND run.last OFFSET 0
) AS job
