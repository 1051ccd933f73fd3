-- The tests of any job. NULL passes all: $4 is JSON that the payload contains, and $5 a pattern for its text.
($1::text IS NULL OR queue = $1) AND ($2::text IS NULL OR kind = $2) AND ($3::text IS NULL OR coalesce(tenant, '') = $3)
AND ($4::text IS NULL OR forebay.payload_of(payload, options) @> $4::jsonb)
AND ($5::text IS NULL OR forebay.payload_of(payload, options)::text ~ $5 COLLATE "C")
