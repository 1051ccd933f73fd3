-- Completing many jobs in one statement.

-- Completes up to 100,000 jobs in the caller's transaction, as `complete` does one. The arrays have
-- an element for each job, and an output may be NULL. If any attempt has ended or was cancelled, it
-- aborts that transaction with FB001, and so does a repeat.
CREATE FUNCTION forebay.complete_many(job_ids bigint[], entry_ids text[], outputs jsonb[] DEFAULT NULL) RETURNS void
LANGUAGE plpgsql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp
-- The table swings between empty and full, so its statistics must not choose the plan.
SET enable_seqscan = off SET enable_hashjoin = off SET enable_mergejoin = off SET jit = off
SET plan_cache_mode = force_generic_plan
AS $$
DECLARE
    total integer := cardinality(job_ids);
    seqs bigint[];
    fault text;
    lost text;
    with_history text[];
    members bigint[];
    writer xid;
BEGIN
    PERFORM forebay.require_grant('forebay.complete(bigint, text, jsonb)');
    PERFORM forebay.refuse(CASE
        WHEN (total = cardinality(entry_ids) AND total = coalesce(cardinality(outputs), total)) IS NOT TRUE
            THEN 'job_ids, entry_ids and outputs must have the same length'
        WHEN total > 100000 THEN 'at most 100000 jobs can be completed at once'
        WHEN EXISTS (SELECT FROM unnest(entry_ids) AS entry WHERE (entry ~ '^[0-9]{1,18}-[0-9]{1,18}$') IS NOT TRUE)
            THEN 'entry_id must be a stream entry id, such as 1700000000-42'
        WHEN EXISTS (SELECT FROM unnest(outputs) AS output WHERE octet_length(output::text) > 1048576)
            THEN 'output must be at most 1048576 bytes of JSON' END);
    IF total = 0 THEN
        RETURN;
    END IF;

    -- Rows are locked in the order of their seqs, so two calls that share jobs cannot deadlock.
    SELECT array_agg(asked.seq),
           coalesce(min(format('job_id must be %s, the id field of entry %s', job.id, asked.entry))
                        FILTER (WHERE job.id IS NOT NULL AND job.id IS DISTINCT FROM asked.id),
                    CASE WHEN count(DISTINCT job.id) < count(job.id) THEN 'a job must be named only once' END),
           min(format('LeaseLost: this attempt at job %s %s', asked.id,
                      CASE WHEN job.cancelled THEN 'was cancelled' ELSE 'has ended' END))
               FILTER (WHERE job.cancelled IS NOT false)
    INTO seqs, fault, lost
    FROM (SELECT id, entry, split_part(entry, '-', 1)::bigint AS epoch, split_part(entry, '-', 2)::bigint AS seq
          FROM unnest(job_ids, entry_ids) AS given (id, entry) ORDER BY seq OFFSET 0) AS asked
    LEFT JOIN LATERAL (SELECT id, cancelled FROM forebay.in_flight_jobs
                       WHERE seq = asked.seq AND epoch = asked.epoch FOR UPDATE) AS job ON true;
    PERFORM forebay.refuse(fault);
    IF lost IS NOT NULL THEN
        RAISE SQLSTATE 'FB001' USING MESSAGE = lost;
    END IF;

    IF outputs IS NOT NULL THEN
        WITH given AS (SELECT * FROM unnest(job_ids, outputs) AS given (id, output) WHERE output IS NOT NULL),
        tracked AS (UPDATE forebay.records AS stored SET output = given.output FROM given WHERE stored.id = given.id)
        UPDATE forebay.workflow_members AS stored SET output = given.output FROM given WHERE stored.id = given.id;
    END IF;
    WITH counted AS (
        INSERT INTO forebay.completions SELECT queue, count(*) FROM forebay.in_flight_jobs WHERE seq = ANY (seqs) GROUP BY queue
        RETURNING queue, xmin
    )
    SELECT (SELECT xmin FROM counted LIMIT 1), ARRAY(SELECT queue FROM counted WHERE forebay.is_archived(queue, NULL))
    INTO writer, with_history;
    members := (forebay.complete_runs(seqs, seqs, with_history, is_hand_off => false, holds_rows => true)).members;
    -- There an error above would leave the writes outside the savepoint free to commit.
    IF writer <> pg_current_xact_id()::xid THEN
        PERFORM forebay.refuse('a job cannot be completed inside a savepoint or a nested transaction');
    ELSIF members IS NOT NULL THEN
        PERFORM forebay.mark_members(members, 'completed');
    END IF;
    PERFORM forebay.commit_durably();
    -- The jobs are locked until the commit, so a worker that is cut off now would hold them for hours.
    IF current_setting('idle_in_transaction_session_timeout') = '0' THEN
        PERFORM set_config('idle_in_transaction_session_timeout', '1min', true);
    END IF;
END $$;
