-- Follows filter.sql, for dead jobs. $8 and $9 are ages in seconds, at the Unix time $11 or else now.
AND ($6::text IS NULL OR last_error ~ $6 COLLATE "C") AND ($7::text IS NULL OR error_group = $7)
AND ($8::float8 IS NULL OR died_at <= coalesce(to_timestamp($11::float8), now()) - make_interval(secs => $8))
AND ($9::float8 IS NULL OR died_at >= coalesce(to_timestamp($11), now()) - make_interval(secs => $9))
AND ($10::bigint[] IS NULL OR id = ANY ($10)) AND ($11 IS NULL OR died_at <= to_timestamp($11))
