-- Stages one job and returns its id. A repeat stages another.
-- $5 is microseconds: Unix time if positive, otherwise a delay, negated.
INSERT INTO forebay.staged_jobs (queue, kind, payload, headers, run_at, max_attempts)
VALUES ($1, $2, $3::jsonb, $4::jsonb,
        CASE WHEN $5 > 0 THEN timestamptz 'epoch' ELSE statement_timestamp() END
            + abs($5) * interval '1 microsecond',
        $6)
RETURNING id
