-- Sets up the session that counts jobs: one core, no sorting, and no time limit but its client's.
SELECT set_config(name, value, false) FROM (VALUES
    ('max_parallel_workers_per_gather', '0'),
    ('enable_sort', 'off'),
    ('jit', 'off'),
    ('statement_timeout', '0'),
    ('idle_session_timeout', '10min')
) AS setting (name, value)
