-- The highest id that any job has now, or 0.
SELECT greatest(0, (SELECT max(id) FROM forebay.staged_jobs), (SELECT max(id) FROM forebay.scheduled_jobs),
                (SELECT max(id) FROM forebay.blocked_jobs), (SELECT max(id) FROM forebay.dead_jobs),
                (SELECT max(id) FROM forebay.in_flight_jobs))
