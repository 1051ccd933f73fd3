-- Where the run of order key $7 ends in the lane $1 to $3, after xid $4 and id $5 and up to xid $6:
-- at the first row of any other, or after $8 rows. No row, if the lane ends first. Changes nothing.
SELECT xid, id FROM (
    SELECT xid, id, order_key, row_number() OVER (ROWS CURRENT ROW) AS n FROM (
        SELECT xid, id, order_key FROM forebay.staged_jobs
        WHERE queue = $1 AND priority = $2 AND tenant = $3 AND (xid, id) > ($4, $5) AND xid <= $6
        ORDER BY xid, id
    ) AS lane
) AS run
WHERE order_key IS DISTINCT FROM $7 OR n = $8 LIMIT 1
