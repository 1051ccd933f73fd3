-- Takes the seqs $2 of the queue $1 off offer, and tells the holders of those that $3 says are cancelled.
-- Returns those that no worker had taken, and those that one holds, both ascending. Safe to repeat.
WITH told AS (
    UPDATE forebay.leases AS lease SET holder = coalesce(holder, ''), cancelled = ask.cancelled
    FROM unnest($2, $3) AS ask (seq, cancelled) WHERE queue = $1 AND lease.seq = ask.seq
    RETURNING lease.seq, holder = '' AS is_withdrawn
)
SELECT ARRAY(SELECT seq FROM told WHERE is_withdrawn ORDER BY seq), ARRAY(SELECT seq FROM told WHERE NOT is_withdrawn ORDER BY seq)
