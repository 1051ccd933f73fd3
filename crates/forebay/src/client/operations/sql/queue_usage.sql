-- Whether the queue $1 is known, how many jobs it has, how many of those are dead, and what feeds it.
SELECT EXISTS (SELECT FROM forebay.queues WHERE queue = $1), count(*), count(*) FILTER (WHERE state = 'dead'),
       forebay.feeder_fault($1)
FROM forebay.changeable_jobs WHERE queue = $1
