-- Every schedule, with its job's options by the names of their arguments, and times in Unix seconds.
SELECT name, cron, time_zone, missed, queue, kind, error, paused, payload::text,
       CASE WHEN headers IS NULL THEN '{}' ELSE jsonb_build_object('headers', headers) END
           || jsonb_strip_nulls(jsonb_build_object(
               'max_attempts', max_attempts, 'priority', nullif(priority, 0), 'tenant', tenant, 'order_key', order_key,
               'private', nullif(private, false), 'timeout', extract(epoch FROM timeout)::float8,
               'backoff', extract(epoch FROM backoff)::float8, 'backoff_factor', backoff_factor,
               'max_backoff', extract(epoch FROM max_backoff)::float8)) AS options,
       extract(epoch FROM last_tick)::float8 AS last_tick, floor(extract(epoch FROM clock_timestamp()))::bigint AS now
FROM forebay.schedules ORDER BY name
