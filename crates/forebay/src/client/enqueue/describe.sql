-- Follows list.sql or list_blocked.sql. Returns each job's id, and the job as `Description` has it.
SELECT coalesce(json_agg(json_build_array(id, json_build_object(
    'queue', queue, 'kind', kind, 'payload', forebay.payload_of(payload, options)::text,
    'settings', coalesce(options - 'own_attempts' - 'payload_key', '{}') || jsonb_build_object(
        'headers', coalesce(headers, '{}'), 'priority', priority, 'tenant', tenant, 'order_key', order_key,
        'depends_on', depends_on,
        'max_attempts', forebay.stated_attempts(max_attempts, options, NULL),
        'run_at', extract(epoch FROM run_at),
        'delay', greatest(extract(epoch FROM run_at) - extract(epoch FROM enqueued_at), 0),
        'expires_in', (options -> 'expires_at')::numeric - extract(epoch FROM enqueued_at))))), '[]')::text AS answer
FROM job
