-- Every known queue: its epoch with that one's origin and route, its settings, and the route that they ask for.
SELECT queue, coalesce(stream.epoch, 0) AS epoch, stream.origin, extract(epoch FROM lease)::float8 AS lease_seconds,
       window_jobs, window_bytes, dead_blocks_key, queues.delivery, queues.list_key,
       stream.delivery AS epoch_delivery, stream.list_key AS epoch_list_key, stream.boot,
       own.delivery AS chosen_delivery, coalesce(own.revision, 0) AS revision, own.deleting IS TRUE AS deleting
FROM forebay.queues
LEFT JOIN LATERAL (
    SELECT epoch, origin, delivery, list_key, boot FROM forebay.streams WHERE queue = queues.queue LIMIT 1
) AS stream ON true
LEFT JOIN LATERAL (
    SELECT delivery, revision, deleting FROM forebay.queue_overrides WHERE queue = queues.queue LIMIT 1
) AS own ON true
