-- The first :page jobs that pass the filter, in the order :order of their ids. With sorting turned off, the
-- tables that have an index on the id are read only as far as the page goes.
(SELECT id, payload_bytes, seq FROM forebay.changeable_jobs WHERE state <> 'in_flight' AND :filter ORDER BY id :order LIMIT :page)
UNION ALL
SELECT id, payload_bytes, seq FROM forebay.changeable_jobs WHERE state = 'in_flight' AND seq IS NOT NULL AND :filter
ORDER BY id :order LIMIT :page
