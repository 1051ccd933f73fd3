-- insert_one.sql with an array for each parameter. Returns the ids, in order.
WITH staged AS (
    INSERT INTO forebay.staged_jobs (queue, kind, payload, payload_bytes, max_attempts, laned)
    -- In the select list, unnest streams. In FROM it would first copy everything to a tuple store.
    SELECT unnest($1), unnest($2), unnest($3)::jsonb, unnest($4), unnest($5), false
    RETURNING id
)
SELECT json_build_object('ids', array_agg(id))::text AS answer FROM staged
