-- Every known queue: its stream's epoch and origin, and its settings.
SELECT queue, coalesce(stream.epoch, 0), stream.origin,
       extract(epoch FROM lease)::float8, window_jobs, window_bytes
FROM forebay.queues
LEFT JOIN LATERAL (SELECT epoch, origin FROM forebay.streams WHERE streams.queue = queues.queue LIMIT 1) AS stream ON true
