-- Closing, cancelling and retrying a workflow.

-- Internal: cancels those of these jobs of a workflow that are alive, and returns the ones that it
-- missed because they were locked or on the move. It never waits for a job, so it cannot deadlock.
CREATE FUNCTION forebay.cancel_members(ids bigint[]) RETURNS bigint[] LANGUAGE plpgsql
SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off SET plan_cache_mode = force_generic_plan
AS $$
DECLARE
    removed bigint[];
BEGIN
    -- An entry is about to be deleted, which would read as success if the mark on its row were lost.
    PERFORM forebay.commit_durably();
    WITH blocked AS (
        DELETE FROM forebay.blocked_jobs
        WHERE ctid = ANY (ARRAY(SELECT ctid FROM forebay.blocked_jobs WHERE id = ANY (ids) FOR UPDATE SKIP LOCKED))
        RETURNING :job_columns, tenant, run_at, attempt, errors, true AS is_removed
    ), staged AS (
        DELETE FROM forebay.staged_jobs
        WHERE ctid = ANY (ARRAY(SELECT ctid FROM forebay.staged_jobs WHERE id = ANY (ids) FOR UPDATE SKIP LOCKED))
        RETURNING :job_columns, tenant, run_at, attempt, errors, true
    ), scheduled AS (
        DELETE FROM forebay.scheduled_jobs
        WHERE ctid = ANY (ARRAY(SELECT ctid FROM forebay.scheduled_jobs WHERE id = ANY (ids) FOR UPDATE SKIP LOCKED))
        RETURNING :job_columns, tenant, run_at, attempt, errors, true
    ), in_flight AS (
        UPDATE forebay.in_flight_jobs SET cancelled = true, recall_at = '-infinity'
        WHERE ctid = ANY (ARRAY(SELECT ctid FROM forebay.in_flight_jobs
                                WHERE id = ANY (ids) AND options IS NOT NULL AND NOT cancelled FOR UPDATE SKIP LOCKED))
        RETURNING :columns_but_options, options - 'track_for', tenant, run_at, attempt, errors, false
    ), requested AS (
        INSERT INTO forebay.cancellations SELECT id FROM in_flight ON CONFLICT DO NOTHING
    )
    SELECT array_agg(id) FILTER (WHERE is_removed) INTO removed FROM (
        SELECT id, is_removed, CASE WHEN options ?| '{unique_key,track_for}'
            THEN forebay.conclude('cancelled', id, kind, options - 'workflow', attempt, errors) END,
            CASE WHEN is_removed AND forebay.is_archived(queue, options) THEN forebay.archive(job, 'cancelled', attempt, errors) END
        FROM (TABLE blocked UNION ALL TABLE staged UNION ALL TABLE scheduled UNION ALL TABLE in_flight) AS job
    ) AS concluded;
    PERFORM forebay.mark_members(removed, 'cancelled');
    RETURN ARRAY(
        SELECT id FROM forebay.workflow_members AS member WHERE id = ANY (ids) AND state IN ('pending', 'stuck')
          AND (SELECT true FROM forebay.job_rows AS job WHERE job.id = member.id AND options IS NOT NULL LIMIT 1)
          AND (SELECT cancelled FROM forebay.in_flight_jobs AS job WHERE job.id = member.id AND options IS NOT NULL LIMIT 1) IS NOT TRUE);
END $$;

-- Internal: the members of a workflow that have not ended, in pieces of this size.
CREATE FUNCTION forebay.unfinished_members(of_workflow bigint, size integer) RETURNS SETOF bigint[] LANGUAGE sql STABLE AS $$
    SELECT array_agg(id) FROM (
        SELECT id, (row_number() OVER () - 1) / size AS piece FROM forebay.workflow_members
        WHERE workflow = of_workflow AND state IN ('pending', 'stuck') AND callback IS NULL
    ) AS member GROUP BY piece
$$;

-- Lets an open workflow end once its members have. Returns whether it was open.
CREATE FUNCTION forebay.close_workflow(workflow bigint) RETURNS boolean LANGUAGE plpgsql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET jit = off
AS $$
BEGIN
    PERFORM forebay.hold_workflow(workflow);
    INSERT INTO forebay.workflow_events (workflow, request)
    SELECT id, 'close' FROM forebay.workflows AS own WHERE id = close_workflow.workflow AND own.open;
    RETURN FOUND;
END $$;

-- Cancels every member that has not ended, and keeps the dead ones. The workflow becomes `cancelled`
-- once its running members have stopped. Returns false if it had already completed or been cancelled.
CREATE FUNCTION forebay.cancel_workflow(workflow bigint) RETURNS boolean LANGUAGE plpgsql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET jit = off
AS $$
BEGIN
    IF (forebay.hold_workflow(workflow)).state IN ('completed', 'cancelled') THEN
        RETURN false;
    END IF;
    -- This comes first, so that the leader stages no dependent of the members below. It also makes
    -- the leader cancel those that are missed here.
    INSERT INTO forebay.workflow_events (workflow, request) VALUES (cancel_workflow.workflow, 'cancel');
    PERFORM forebay.cancel_members(ids) FROM forebay.unfinished_members(workflow, 5000) AS ids;
    RETURN true;
END $$;

-- Retries a workflow's dead members and callbacks, as `retry_dead` does, and returns how many it staged.
CREATE FUNCTION forebay.retry_workflow(workflow bigint) RETURNS bigint LANGUAGE plpgsql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET jit = off
AS $$
DECLARE
    entry forebay.workflow_entries := forebay.hold_workflow(workflow);
    ids bigint[] := ARRAY(SELECT id FROM forebay.workflow_members AS member WHERE member.workflow = entry.id AND state = 'dead');
    retried bigint;
BEGIN
    -- A locked one is being retried or deleted already.
    SELECT count(*) INTO retried FROM forebay.retry_dead(VARIADIC ARRAY(
        SELECT id FROM forebay.dead_jobs WHERE id = ANY (ids) FOR UPDATE SKIP LOCKED));
    IF entry.is_cancelled AND ids <> '{}' AND retried = 0 THEN
        PERFORM forebay.refuse(format('workflow %s has been cancelled, so its members cannot be retried', workflow));
    END IF;
    RETURN retried;
END $$;
