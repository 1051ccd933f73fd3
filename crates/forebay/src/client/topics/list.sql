-- Returns the first $2 subscriptions whose names are at least $1, as a JSON array. The filter is text, so
-- that it keeps every digit. It changes nothing.
SELECT coalesce(json_agg(json_build_object(
    'name', name, 'topic', topic, 'queue', queue, 'kind', kind, 'filter', filter::text,
    'options', CASE WHEN headers IS NULL THEN '{}' ELSE jsonb_build_object('headers', headers) END
        || jsonb_strip_nulls(jsonb_build_object(
            'delay', extract(epoch FROM delay)::float8, 'expires_in', extract(epoch FROM expires_in)::float8,
            'max_attempts', max_attempts, 'priority', priority, 'tenant', tenant, 'order_key', order_key,
            'track_for', extract(epoch FROM track_for)::float8, 'private', nullif(private, false),
            'timeout', extract(epoch FROM timeout)::float8, 'backoff', extract(epoch FROM backoff)::float8,
            'backoff_factor', backoff_factor, 'max_backoff', extract(epoch FROM max_backoff)::float8,
            'ignore_keys', nullif(ignore_keys, false)))
) ORDER BY name), '[]')::text AS answer
FROM (SELECT * FROM forebay.subscriptions WHERE name >= $1 COLLATE "C" ORDER BY name LIMIT $2) AS page
