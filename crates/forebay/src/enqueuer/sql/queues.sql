-- Every known queue: its stream's epoch and origin, and its settings.
SELECT queue, coalesce(stream.epoch, 0) AS epoch, stream.origin, extract(epoch FROM lease)::float8 AS lease_seconds,
       window_jobs, window_bytes, dead_blocks_key, delivery, list_key,
       coalesce((SELECT revision FROM forebay.queue_overrides AS own WHERE own.queue = queues.queue), 0) AS revision
FROM forebay.queues
LEFT JOIN LATERAL (SELECT epoch, origin FROM forebay.streams WHERE streams.queue = queues.queue LIMIT 1) AS stream ON true
