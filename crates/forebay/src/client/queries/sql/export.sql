-- The dead jobs $1, each as a line of a job file. A deadline that has passed is left out: with it,
-- the job would die again at once. Not json_strip_nulls, which would reach into the payload.
SELECT (
    SELECT '{' || string_agg(format('"%s": %s', key, value), ', ') || '}' FROM (VALUES
        ('kind', to_jsonb(kind)), ('queue', to_jsonb(queue)), ('payload', payload), ('headers', headers),
        ('max_attempts', to_jsonb(forebay.stated_attempts(max_attempts, options, NULL))),
        ('priority', to_jsonb(nullif(priority, 0))),
        ('tenant', to_jsonb(tenant)), ('order_key', to_jsonb(order_key)),
        ('unique_key', options -> 'unique_key'), ('unique_for', to_jsonb(round((options -> 'unique_for')::numeric, 6)::float8 || 's')),
        ('debounce', options -> 'debounce'), ('track_for', to_jsonb(round((options -> 'track_for')::numeric, 6)::float8 || 's')),
        ('private', options -> 'private'), ('timeout', to_jsonb(round((options -> 'timeout')::numeric, 6)::float8 || 's')),
        ('backoff', to_jsonb(round((options -> 'backoff' -> 0)::numeric, 6)::float8 || 's')),
        ('backoff_factor', options -> 'backoff' -> 1),
        ('max_backoff', to_jsonb(round((options -> 'backoff' -> 2)::numeric, 6)::float8 || 's')),
        ('expires_at', CASE WHEN forebay.deadline(options) > now() THEN
            to_jsonb(to_char(forebay.deadline(options) AT TIME ZONE 'UTC', 'YYYY-MM-DD"T"HH24:MI:SS.US"Z"')) END),
        ('dead', jsonb_build_object('id', id, 'attempt', attempt, 'enqueued_at', forebay.time_text(enqueued_at),
                                    'died_at', forebay.time_text(died_at), 'errors', coalesce(errors, '[]')))
    ) AS field (key, value) WHERE value IS NOT NULL
)
FROM forebay.dead_jobs WHERE id = ANY ($1) ORDER BY id
