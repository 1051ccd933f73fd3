-- Follows a table `event` of topics, payloads, and the other columns of each as JSON, in the form of
-- enqueue/row.rs. Publishes them in order, and returns how many jobs they made. A repeat makes as many again.
SELECT sum(forebay.publish(
    topic, payload::jsonb, headers,
    run_at => CASE WHEN start > 0 THEN timestamptz 'epoch' ELSE statement_timestamp() END + abs(start) * interval '1 microsecond',
    priority => priority, tenant => tenant, order_key => order_key, unique_key => options ->> 'unique_key',
    unique_for => make_interval(secs => (options -> 'unique_for')::float8),
    debounce => (options -> 'debounce')::boolean, private => (options -> 'private')::boolean,
    expires_at => coalesce(to_timestamp((options -> 'expires_at')::float8), statement_timestamp() + make_interval(secs => expires_in))
))::text AS answer
FROM event, json_to_record(extras::json)
    AS extra (headers jsonb, start bigint, priority integer, tenant text, order_key text, options jsonb, expires_in float8)
