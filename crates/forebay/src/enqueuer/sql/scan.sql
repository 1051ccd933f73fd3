-- Reads the next staged rows of some lanes, and changes nothing.
-- $1 to $3 the lanes; $4 and $5 their cursors' xid and id; $6 the last xid to read; $7 how many
-- rows of each; $8 the xids that were open at the last scan; $9 the queues that are handed off.
-- Returns one row: the snapshot, the first of $8 that has ended since, and an array for each
-- column of the rows found.
WITH ended AS MATERIALIZED (
    SELECT min(xid) AS xid FROM unnest($8) AS xid
    WHERE pg_visible_in_snapshot(xid::text::xid8, (SELECT pg_current_snapshot()))
), start AS MATERIALIZED (
    SELECT share.n, share.queue, share.priority, share.tenant, share.until, share.ask, share.queue = ANY ($9) AS is_handed_off,
           least(share.xid, ended.xid) AS xid,
           CASE WHEN ended.xid <= share.xid THEN '-9223372036854775808' ELSE share.id END AS id
    FROM ended, unnest($1, $2, $3, $4, $5, $6, $7)
        WITH ORDINALITY AS share (queue, priority, tenant, xid, id, until, ask, n)
)
SELECT pg_snapshot_xmax(pg_current_snapshot())::text::bigint AS xmax,
       ARRAY(SELECT pg_snapshot_xip(pg_current_snapshot())::text::bigint) AS open_xids,
       (SELECT xid FROM ended) AS first_ended,
       array_agg(start.n) AS shares, array_agg(job.ctid) AS tids, array_agg(job.xid) AS xids,
       array_agg(job.id) AS ids, array_agg(job.size) AS sizes, array_agg(job.order_key) AS keys
FROM start, LATERAL (
    SELECT ctid, xid, id, order_key, CASE
        WHEN start.is_handed_off AND forebay.needs_ack(order_key, options) IS NOT NULL THEN -greatest(payload_bytes, 1)
        ELSE forebay.weigh(payload_bytes, headers, run_at, options) END AS size
    FROM forebay.staged_jobs
    WHERE queue = start.queue AND priority = start.priority AND tenant = start.tenant
      AND (xid, id) > (start.xid, start.id) AND xid <= start.until
    ORDER BY xid, id LIMIT start.ask
) AS job
