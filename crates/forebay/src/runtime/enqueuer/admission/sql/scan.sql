-- Reads the next staged rows of some lanes, and changes nothing.
-- $1 to $3 the lanes; $4 and $5 their cursors' xid and id; $6 the last xid to read; $7 how many
-- rows of each; $8 the xids that were open at the last scan; $9 the queues that are handed off;
-- $10 those of them that go to Sidekiq.
-- Returns one row that has only the snapshot, and each row found with the place of its lane.
-- A negative size means that the row must not be sent, and is for `divert.sql` instead.
SELECT NULL::bigint AS n, NULL::tid AS tid, NULL::bigint AS xid, NULL::bigint AS id, NULL::bigint AS size,
       NULL::text AS order_key, pg_current_snapshot()::text AS snapshot
UNION ALL
SELECT start.n, job.*, NULL
FROM (
    SELECT share.n, share.queue, share.priority, share.tenant, share.until, share.ask,
           share.queue = ANY ($9) AS is_handed_off, share.queue = ANY ($10) AS is_sidekiq,
           least(share.xid, ended.xid) AS xid,
           CASE WHEN ended.xid <= share.xid THEN '-9223372036854775808' ELSE share.id END AS id
    -- As `Snapshot::first_ended`, by which the cursors go back afterwards.
    FROM (SELECT min(xid) AS xid FROM unnest($8) AS xid
          WHERE pg_visible_in_snapshot(xid::text::xid8, (SELECT pg_current_snapshot()))) AS ended,
         unnest($1, $2, $3, $4, $5, $6, $7) WITH ORDINALITY AS share (queue, priority, tenant, xid, id, until, ask, n)
    -- Worked out once for each lane, rather than for each row.
    OFFSET 0
) AS start, LATERAL (
    SELECT ctid, xid, id, CASE
        WHEN forebay.unknown_option(options, :known_options) IS NOT NULL THEN -greatest(payload_bytes, 1)
        WHEN forebay.payload_of(payload, options) IS NULL THEN -greatest(payload_bytes, 1)
        WHEN start.is_handed_off AND forebay.needs_ack(order_key, options) IS NOT NULL THEN -greatest(payload_bytes, 1)
        WHEN start.is_sidekiq AND forebay.sidekiq_fault(headers) IS NOT NULL THEN -greatest(payload_bytes, 1)
        ELSE forebay.weigh(payload_bytes, headers, run_at, options) END, order_key
    FROM forebay.staged_jobs
    WHERE queue = start.queue AND priority = start.priority AND tenant = start.tenant
      AND (xid, id) > (start.xid, start.id) AND xid <= start.until
    ORDER BY xid, id LIMIT start.ask
) AS job
