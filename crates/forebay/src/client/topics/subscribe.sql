-- Stores the subscription $1 to the topic $2, with the queue $3, the kind $4 and the filter $5. $6 holds its
-- options, as `SubscriptionStatus::options` names them. A repeat changes nothing.
SELECT 'null' AS answer
FROM json_to_record($6::json) AS own (
        headers jsonb, delay float8, expires_in float8, max_attempts integer, priority integer, tenant text, order_key text,
        track_for float8, private boolean, timeout float8,
        backoff float8, backoff_factor float8, max_backoff float8, ignore_keys boolean),
    forebay.subscribe(
        $1, $2, $3, $4, $5::jsonb, headers, make_interval(secs => delay), make_interval(secs => expires_in), max_attempts,
        priority, tenant, order_key, make_interval(secs => track_for),
        private, make_interval(secs => timeout), make_interval(secs => backoff), backoff_factor,
        make_interval(secs => max_backoff), ignore_keys)
