-- Reads the next staged rows of some queues, and changes nothing.
-- $1 queues; $2 and $3 their cursors' xid and id; $4 how many rows of each; $5 the xids that were
-- open at the last scan; $6 the payload limit.
-- Returns one row: the snapshot, the first of $5 that has ended since, and an array for each
-- column of the rows found. A size is negated if the job is not due, or is over the limit.
WITH ended AS MATERIALIZED (
    SELECT min(xid) AS xid FROM unnest($5) AS xid
    WHERE pg_visible_in_snapshot(xid::text::xid8, (SELECT pg_current_snapshot()))
), start AS MATERIALIZED (
    SELECT share.n, share.queue, share.ask, least(share.xid, ended.xid) AS xid,
           CASE WHEN ended.xid <= share.xid THEN '-9223372036854775808' ELSE share.id END AS id
    FROM ended, unnest($1, $2, $3, $4) WITH ORDINALITY AS share (queue, xid, id, ask, n)
)
SELECT pg_snapshot_xmax(pg_current_snapshot())::text::bigint AS xmax,
       ARRAY(SELECT pg_snapshot_xip(pg_current_snapshot())::text::bigint) AS open_xids,
       (SELECT xid FROM ended) AS first_ended,
       array_agg(start.n) AS shares, array_agg(job.ctid) AS tids, array_agg(job.xid) AS xids,
       array_agg(job.id) AS ids, array_agg(job.size) AS sizes
FROM start, LATERAL (
    SELECT ctid, xid, id,
           (payload_bytes::bigint + coalesce(octet_length(headers::text), 0))
               * CASE WHEN run_at > now() OR payload_bytes > $6 THEN -1 ELSE 1 END AS size
    FROM forebay.staged_jobs
    WHERE queue = start.queue AND (xid, id) > (start.xid, start.id)
    ORDER BY xid, id LIMIT start.ask
) AS job
