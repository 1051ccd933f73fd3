-- The first $2 in-flight rows after seq $1, grouped by queue.
SELECT queue::text, array_agg(seq ORDER BY seq) AS seqs, array_agg(epoch ORDER BY seq) AS epochs,
       array_agg(size ORDER BY seq) AS sizes
FROM (
    SELECT queue, seq, epoch, payload_bytes + coalesce(octet_length(headers::text), 0) AS size
    FROM forebay.in_flight_jobs WHERE seq > $1 ORDER BY seq LIMIT $2
) AS page
GROUP BY queue
