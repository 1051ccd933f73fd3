-- Replaces the policy of the kind $1 with $2, which is in its stored form.
SELECT forebay.set_kind($1, make_interval(secs => timeout), make_interval(secs => backoff[1]), backoff[2],
                        make_interval(secs => backoff[3]), max_attempts, make_interval(secs => track_for))
FROM jsonb_to_record($2) AS policy (timeout float8, backoff float8[], max_attempts integer, track_for float8)
