-- Starts a new epoch, above $2, for each of the queues $1, on the server and timeline $3.
-- It is never below the clock, so that it also passes epochs that a restore has forgotten.
INSERT INTO forebay.streams AS stream (queue, epoch, origin, delivery)
SELECT queue, greatest(last + 1, extract(epoch FROM now())::bigint), $3, 'stream'
FROM unnest($1, $2) AS broken (queue, last)
ON CONFLICT (queue) DO UPDATE SET epoch = greatest(excluded.epoch, stream.epoch + 1), origin = excluded.origin, delivery = excluded.delivery
RETURNING queue::text, epoch
