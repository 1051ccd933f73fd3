-- Whether the queue $1 is known, how many jobs it has, how many of those are dead, how many more are on their
-- way out, how long its history is, and what feeds it.
SELECT EXISTS (SELECT FROM forebay.queues WHERE queue = $1), count(*), count(*) FILTER (WHERE state = 'dead'),
       (SELECT count(*) FROM forebay.in_flight_jobs WHERE queue = $1 AND move_to IS NOT NULL AND NOT cancelled),
       (SELECT count(*) FROM forebay.history_entries WHERE queue = $1), forebay.feeder_fault($1)
FROM forebay.changeable_jobs WHERE queue = $1
