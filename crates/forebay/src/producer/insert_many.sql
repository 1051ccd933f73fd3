-- insert_one.sql with an array for each parameter. Returns the ids, in order, as one array.
WITH staged AS (
    INSERT INTO forebay.staged_jobs (queue, kind, payload, headers, run_at, max_attempts)
    SELECT queue, kind, payload::jsonb, headers::jsonb,
           CASE WHEN start > 0 THEN timestamptz 'epoch' ELSE statement_timestamp() END
               + abs(start) * interval '1 microsecond',
           max_attempts
    -- In the select list, unnest streams. In FROM it would first copy everything to a tuple store.
    FROM (SELECT unnest($1) AS queue, unnest($2) AS kind, unnest($3) AS payload, unnest($4) AS headers,
                 unnest($5) AS start, unnest($6) AS max_attempts) AS job
    RETURNING id
)
SELECT array_agg(id) FROM staged
