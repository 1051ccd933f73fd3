-- Follows filter.sql, for jobs in any state. $8 and $9 are Unix times.
AND ($6::text IS NULL OR state = $6) AND ($7::text IS NULL OR errors -> -1 ->> 'error' ~ $7 COLLATE "C")
AND ($8::float8 IS NULL OR coalesce(ended_at, enqueued_at) >= to_timestamp($8))
AND ($9::float8 IS NULL OR coalesce(ended_at, enqueued_at) < to_timestamp($9))
