-- Follows read_jobs.sql. Returns the ids, in order.
, staged AS (
    INSERT INTO forebay.staged_jobs (queue, kind, payload, payload_bytes, max_attempts, headers, run_at, priority,
        tenant, order_key, options, laned)
    SELECT queue, kind, payload, payload_bytes, max_attempts, headers, run_at, priority,
        tenant, order_key, options, forebay.has_lane(priority, tenant)
    FROM job
    RETURNING id
)
SELECT json_build_object('ids', array_agg(id))::text AS answer FROM staged
