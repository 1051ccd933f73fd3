-- Gives the in-flight rows with the seqs $1 the epoch $2; the n-th gets seq $3 + n.
-- Locked, cancelled and moved rows stay as they are. Returns the new seqs. A repeat finds no rows.
WITH free AS MATERIALIZED (
    SELECT old.seq, old.n FROM unnest($1) WITH ORDINALITY AS old (seq, n),
    LATERAL (SELECT FROM forebay.in_flight_jobs WHERE seq = old.seq AND NOT cancelled AND move_to IS NULL
             FOR UPDATE SKIP LOCKED) AS job
), renumbered AS (
    UPDATE forebay.in_flight_jobs AS job SET epoch = $2, seq = $3 + free.n, recall_at = forebay.deadline(options)
    -- With `=`, a plan that was made while the table was small would read all of it.
    FROM free WHERE job.seq BETWEEN free.seq AND free.seq
    RETURNING job.seq
)
SELECT ARRAY(SELECT seq FROM renumbered), setval('forebay.entry_seq', $3 + cardinality($1))
