-- Every queue that may have keys in Redis, and the last epoch that those may have, which is any.
SELECT queue, 1::bigint << 40 AS epoch, delivery, list_key, prefix FROM forebay.streams
UNION ALL
SELECT queue, 1::bigint << 40, NULL, list_key, prefix FROM forebay.deleted_queues
