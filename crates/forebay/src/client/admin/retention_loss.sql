-- Counts the history and the dead jobs that the queue $1 keeps now, and would not with keep_history $2,
-- keep_dead $3 and dead_blocks_key $4. The times are in seconds, 0 is the default, and NULL is no change.
SELECT (SELECT count(*) FROM forebay.history_entries
        WHERE queue = $1 AND ended_at > now() - keep_history
          AND ended_at <= CASE WHEN $2::float8 = 0 THEN 'infinity' ELSE now() - make_interval(secs => $2) END),
       (SELECT count(*) FROM forebay.dead_jobs
        WHERE queue = $1 AND died_at <= now() - nullif(coalesce(make_interval(secs => $3), keep_dead), '0')
          AND (order_key IS NULL OR NOT coalesce($4, dead_blocks_key))
          AND (died_at <= now() - keep_dead AND (order_key IS NULL OR NOT dead_blocks_key)) IS NOT TRUE)
FROM forebay.queues WHERE queue = $1
