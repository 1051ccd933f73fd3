-- The workflow with the id $1, as JSON, or null.
SELECT coalesce(json_agg(found) -> 0, 'null')::text AS answer FROM (
    SELECT id, name, state, total, completed, dead, cancelled, open, cancelling,
           forebay.time_text(created_at) AS created_at, forebay.time_text(ended_at) AS ended_at
    FROM forebay.workflows WHERE id = $1
) AS found
