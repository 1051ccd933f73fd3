-- The limits and pauses of the queue $1, with rates in jobs a second, and how long each timed pause has left.
SELECT tenant, concurrency, rate / extract(epoch FROM per)::float8 AS rate,
       paused OR (paused_until > now()) IS TRUE AS paused,
       CASE WHEN paused_until > now() THEN extract(epoch FROM paused_until - now())::float8 END AS seconds_left
FROM forebay.flow_overrides
WHERE queue = $1 AND (concurrency IS NOT NULL OR rate IS NOT NULL OR paused OR paused_until > now())
