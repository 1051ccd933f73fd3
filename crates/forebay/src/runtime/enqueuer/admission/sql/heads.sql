-- The first staged job of each order key $2 of the queues $1, unless an earlier job of that key is
-- scheduled, or is dead where $3 says that this blocks. A job of that key that is in flight on
-- its way from another queue holds it up too. Changes nothing.
-- BETWEEN keeps the key in the sort order, so that no plan can walk the primary key instead.
SELECT ask.n, head.ctid, head.xid, head.id, head.size, head.priority, head.tenant
FROM unnest($1, $2, $3) WITH ORDINALITY AS ask (queue, key, dead_blocks, n), LATERAL (
    SELECT ctid, xid, id, priority, tenant, CASE WHEN forebay.unknown_option(options, :known_options) IS NOT NULL
        THEN -greatest(payload_bytes, 1) ELSE forebay.weigh(payload_bytes, headers, run_at, options) END AS size
    FROM forebay.staged_jobs WHERE queue = ask.queue AND order_key BETWEEN ask.key AND ask.key
    ORDER BY order_key, id LIMIT 1
) AS head
WHERE head.id = least(head.id,
    (SELECT id FROM forebay.scheduled_jobs WHERE queue = ask.queue AND order_key BETWEEN ask.key AND ask.key
     ORDER BY order_key, id LIMIT 1),
    (SELECT id FROM forebay.dead_jobs WHERE ask.dead_blocks AND queue = ask.queue AND order_key BETWEEN ask.key AND ask.key
     ORDER BY order_key, id LIMIT 1))
  AND ((SELECT move_to FROM forebay.in_flight_jobs WHERE move_to IS NOT NULL ORDER BY move_to LIMIT 1) IS NULL
       OR NOT EXISTS (SELECT FROM forebay.in_flight_jobs WHERE move_to = ask.queue AND order_key = ask.key OFFSET 0))
