-- Internal: completes the in-flight rows in runs of seqs, and returns how many. `ends` has the place
-- of each queue's last run. Locked rows stay, and so do those whose entry may have been withdrawn.
-- Safe to repeat. It relies on the planner settings of the leader's session.
CREATE FUNCTION forebay.settle(queues text[], ends integer[], firsts bigint[], lasts bigint[]) RETURNS bigint
LANGUAGE plpgsql AS $$
DECLARE
    run_firsts bigint[];
    run_lasts bigint[];
    plain bigint;
    others bigint;
    counts bigint[] := '{}';
    is_plain boolean := true;
BEGIN
    FOR place IN 1 .. cardinality(queues) LOOP
        run_firsts := firsts[coalesce(ends[place - 1], 0) + 1 : ends[place]];
        run_lasts := lasts[coalesce(ends[place - 1], 0) + 1 : ends[place]];
        -- RETURNING would double its cost, and so would locking rows that nobody else has touched.
        DELETE FROM forebay.in_flight_jobs AS job USING unnest(run_firsts, run_lasts) AS run (first, last)
        WHERE job.seq BETWEEN run.first AND run.last AND job.xmax = 0 AND options IS NULL AND recall_at IS NULL;
        GET DIAGNOSTICS plain = ROW_COUNT;
        others := 0;
        IF plain < (SELECT sum(last - first + 1) FROM unnest(run_firsts, run_lasts) AS run (first, last)) THEN
            WITH gone AS (
                DELETE FROM forebay.in_flight_jobs AS job USING unnest(run_firsts, run_lasts) AS run (first, last)
                WHERE job.seq BETWEEN run.first AND run.last AND (recall_at <= now()) IS NOT TRUE
                  AND CASE WHEN job.xmax = 0 THEN true ELSE EXISTS (
                      SELECT FROM forebay.in_flight_jobs WHERE ctid = job.ctid FOR UPDATE SKIP LOCKED) END
                RETURNING CASE WHEN options IS NOT NULL
                               THEN forebay.conclude('completed', id, kind, options, attempt, errors) END AS fate
            )
            SELECT count(*), is_plain AND count(fate) = 0 INTO others, is_plain FROM gone;
        END IF;
        counts := counts || plain + others;
    END LOOP;
    INSERT INTO forebay.completions SELECT * FROM unnest(queues, counts) AS own (queue, jobs) WHERE jobs > 0;
    -- No need to wait for the disk: plain rows that a crash brings back are found acknowledged again.
    IF is_plain THEN
        PERFORM set_config('synchronous_commit', 'off', true);
    END IF;
    RETURN (SELECT sum(jobs) FROM unnest(counts) AS jobs);
END $$;
