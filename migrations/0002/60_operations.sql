-- What an operator does to jobs: cancel them, run them now, and move them to another queue.
--
-- Each change first locks its jobs with `lock_jobs`, after which none of them can change tables.
-- A job in flight is only marked. The leader then takes its entry back, unless a worker has read it.

-- The queue that the job goes to when it leaves flight without having completed.
ALTER TABLE forebay.in_flight_jobs ADD move_to text COLLATE "C";
CREATE INDEX in_flight_jobs_moves ON forebay.in_flight_jobs (move_to, order_key) WHERE move_to IS NOT NULL;

-- Internal: the jobs that can be changed. One that is on its way to another queue counts as that queue's.
CREATE VIEW forebay.changeable_jobs AS
SELECT id, queue, kind, payload, payload_bytes, headers, run_at, tenant, order_key, options, errors, enqueued_at,
       CASE WHEN run_at > statement_timestamp() THEN 'scheduled' ELSE 'staged' END AS state,
       NULL::bigint AS seq, NULL::timestamptz AS ended_at
FROM forebay.staged_jobs
UNION ALL
SELECT id, queue, kind, payload, payload_bytes, headers, run_at, tenant, order_key, options, errors, enqueued_at,
       'scheduled', NULL, NULL
FROM forebay.scheduled_jobs
UNION ALL
SELECT id, queue, kind, payload, payload_bytes, headers, run_at, tenant, order_key, options, errors, enqueued_at,
       'blocked', NULL, NULL
FROM forebay.blocked_jobs
UNION ALL
SELECT id, queue, kind, payload, payload_bytes, headers, run_at, tenant, order_key, options, errors, enqueued_at,
       'dead', NULL, died_at
FROM forebay.dead_jobs
UNION ALL
SELECT id, coalesce(move_to, queue), kind, payload, payload_bytes, headers, run_at, tenant, order_key, options, errors,
       enqueued_at, 'in_flight', seq, NULL
FROM forebay.in_flight_jobs WHERE NOT cancelled;

-- Internal: the jobs with these ids that are not in flight, and those in flight with these seqs.
CREATE FUNCTION forebay.jobs_at(ids bigint[], seqs bigint[]) RETURNS SETOF forebay.changeable_jobs LANGUAGE sql STABLE AS $$
    SELECT * FROM forebay.changeable_jobs WHERE id = ANY (ids) AND state <> 'in_flight'
    UNION ALL
    SELECT * FROM forebay.changeable_jobs WHERE seq = ANY (seqs) AND state = 'in_flight'
$$;

-- Internal: locks these jobs wherever they are, and returns the seqs of those in flight. One that is
-- already cancelled is left out. `known_seqs` are where some were last seen, which saves looking for them.
CREATE FUNCTION forebay.lock_jobs(ids bigint[], known_seqs bigint[] DEFAULT '{}') RETURNS bigint[] LANGUAGE plpgsql
SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off SET plan_cache_mode = force_generic_plan
AS $$
DECLARE
    seqs bigint[] := '{}';
BEGIN
    PERFORM forebay.refuse('at most 100000 jobs can be changed in one call') WHERE cardinality(ids) > 100000;
    WHILE cardinality(ids) > 0 LOOP
        WITH staged AS (SELECT id FROM forebay.staged_jobs WHERE id = ANY (ids) FOR UPDATE),
             scheduled AS (SELECT id FROM forebay.scheduled_jobs WHERE id = ANY (ids) FOR UPDATE),
             blocked AS (SELECT id FROM forebay.blocked_jobs WHERE id = ANY (ids) FOR UPDATE),
             dead AS (SELECT id FROM forebay.dead_jobs WHERE id = ANY (ids) FOR UPDATE),
             in_flight AS (SELECT id, seq FROM forebay.in_flight_jobs WHERE seq = ANY (known_seqs) AND NOT cancelled FOR UPDATE)
        SELECT ARRAY(SELECT unnest(ids) EXCEPT (TABLE staged UNION ALL TABLE scheduled UNION ALL TABLE blocked
                                                UNION ALL TABLE dead UNION ALL SELECT id FROM in_flight)),
               seqs || ARRAY(SELECT seq FROM in_flight)
        INTO ids, seqs;
        EXIT WHEN cardinality(ids) = 0;
        PERFORM forebay.note_seqs();
        -- Locking misses a job that moves under it. Only one look at all the tables cannot.
        WITH found AS MATERIALIZED (SELECT forebay.find_seqs(ids) AS own)
        SELECT array_agg(id), array_remove(array_agg(seq), NULL) INTO ids, known_seqs FROM found, forebay.jobs_at(ids, found.own);
    END LOOP;
    RETURN seqs;
END $$;

-- Internal: cancels jobs that `lock_jobs` has locked, and answers for those that it finds.
CREATE FUNCTION forebay.cancel_locked(ids bigint[], seqs bigint[]) RETURNS TABLE (id bigint, outcome text) LANGUAGE plpgsql
SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off SET plan_cache_mode = force_generic_plan
AS $$
#variable_conflict use_column
DECLARE
    job record;
    members bigint[] := '{}';
BEGIN
    IF cardinality(seqs) > 0 THEN
        -- An entry is about to be deleted, which would read as success if the mark on its row were lost.
        PERFORM forebay.commit_durably();
        RETURN QUERY
        WITH marked AS (
            UPDATE forebay.in_flight_jobs SET cancelled = true, recall_at = '-infinity', options = coalesce(options, '{}')
            WHERE seq = ANY (seqs)
            -- Its unique key is freed now, so that a new job can replace it. Its record and its workflow wait for its end.
            RETURNING id, CASE WHEN options ? 'unique_key'
                THEN forebay.conclude('cancelled', id, kind, options - 'track_for' - 'workflow', attempt, errors) END
        ), asked AS (
            INSERT INTO forebay.cancellations SELECT id FROM marked ON CONFLICT DO NOTHING
        )
        SELECT id, 'requested' FROM marked;
        IF cardinality(seqs) = cardinality(ids) THEN
            RETURN;
        END IF;
    END IF;

    FOR job IN
        WITH staged AS (
            DELETE FROM forebay.staged_jobs WHERE id = ANY (ids) RETURNING :job_columns, tenant, run_at, attempt, errors, false AS is_dead
        ), scheduled AS (
            DELETE FROM forebay.scheduled_jobs WHERE id = ANY (ids) RETURNING :job_columns, tenant, run_at, attempt, errors, false
        ), blocked AS (
            DELETE FROM forebay.blocked_jobs WHERE id = ANY (ids) RETURNING :job_columns, tenant, run_at, attempt, errors, false
        ), dead AS (
            DELETE FROM forebay.dead_jobs WHERE id = ANY (ids) RETURNING :job_columns, tenant, run_at, attempt, errors, true
        )
        SELECT *, (SELECT own.options -> 'track_for' FROM forebay.kind_options AS own WHERE own.kind = gone.kind) AS retention
        FROM (TABLE staged UNION ALL TABLE scheduled UNION ALL TABLE blocked UNION ALL TABLE dead) AS gone
    LOOP
        -- A job that is tracked because of its kind may not have a record yet.
        IF job.retention IS NOT NULL THEN
            job.options := jsonb_build_object('track_for', job.retention) || coalesce(job.options, '{}');
            INSERT INTO forebay.records VALUES (job.id, job.queue, job.kind, job.max_attempts, job.priority,
                                                coalesce(job.tenant, ''), job.order_key, job.enqueued_at)
            ON CONFLICT DO NOTHING;
        END IF;
        -- A trigger archives the dead ones.
        IF NOT job.is_dead AND forebay.is_archived(job.queue, job.options) THEN
            PERFORM forebay.archive(job, 'cancelled', job.attempt, job.errors);
        END IF;
        IF job.options ?| '{unique_key,track_for}' THEN
            PERFORM forebay.conclude('cancelled', job.id, job.kind, job.options - 'workflow', job.attempt, job.errors);
        END IF;
        IF job.options ? 'workflow' THEN
            members[cardinality(members) + 1] := job.id;
        END IF;
        RETURN QUERY VALUES (job.id, 'withdrawn');
    END LOOP;
    IF members <> '{}' THEN
        PERFORM forebay.mark_members(members, 'cancelled');
    END IF;
END $$;

-- Internal: the answer for a job that `lock_jobs` has left out.
CREATE FUNCTION forebay.earlier_cancellation(job_id bigint) RETURNS text LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN coalesce((
        SELECT CASE WHEN EXISTS (SELECT FROM forebay.in_flight_jobs WHERE id = job_id AND options IS NOT NULL) THEN answer
                    -- A worker ended the attempt before the enqueuer could answer.
                    ELSE replace(answer, 'requested', 'signalled') END
        FROM forebay.cancellations WHERE id = job_id), 'not_found');
END $$;

-- Cancels a job as of the caller's commit, and answers:
--   withdrawn  no handler will see it again
--   requested  it is in flight; ask again after the commit to learn which of the others happened
--   signalled  a worker already had it; its handler is told, and it will not be retried
--   not_found  it has already ended, or never was
CREATE OR REPLACE FUNCTION forebay.cancel(job_id bigint) RETURNS text LANGUAGE plpgsql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET jit = off SET plan_cache_mode = force_generic_plan
AS $$
DECLARE
    seqs bigint[] := forebay.lock_jobs(ARRAY[job_id]);
    answer text := (SELECT outcome FROM forebay.cancel_locked(ARRAY[job_id], seqs) LIMIT 1);
BEGIN
    RETURN coalesce(answer, forebay.earlier_cancellation(job_id));
END $$;

-- Cancels each of these jobs as `cancel` does, for any role that may call that.
CREATE FUNCTION forebay.cancel_many(ids bigint[]) RETURNS TABLE (id bigint, outcome text) LANGUAGE plpgsql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET enable_nestloop = off SET jit = off
AS $$
#variable_conflict use_column
DECLARE
    seqs bigint[];
BEGIN
    PERFORM forebay.require_grant('forebay.cancel(bigint)');
    seqs := forebay.lock_jobs(ids);
    RETURN QUERY
    SELECT id, coalesce(outcome, forebay.earlier_cancellation(id))
    FROM (SELECT DISTINCT unnest(ids) AS id) AS asked FULL JOIN forebay.cancel_locked(ids, seqs) USING (id) ORDER BY id;
END $$;

-- Internal: makes jobs due that `lock_jobs` has locked, and answers for those that it finds.
CREATE FUNCTION forebay.run_locked(ids bigint[], seqs bigint[]) RETURNS TABLE (id bigint, outcome text) LANGUAGE plpgsql
SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off SET plan_cache_mode = force_generic_plan
AS $$
#variable_conflict use_column
BEGIN
    RETURN QUERY
    WITH hurried AS (
        UPDATE forebay.staged_jobs SET run_at = statement_timestamp() WHERE id = ANY (ids) AND run_at > statement_timestamp()
    ), taken AS (
        -- It is staged here, since the leader would not look back for a time that had passed by the commit.
        DELETE FROM forebay.scheduled_jobs
        WHERE id = ANY (ids) AND NOT forebay.is_suspect(errors) AND forebay.parked_for(run_at, errors) IS NULL RETURNING *
    ), staged AS (
        INSERT INTO forebay.staged_jobs (:job_columns, tenant, run_at, attempt, errors, laned) OVERRIDING SYSTEM VALUE
        SELECT :job_columns, tenant, least(run_at, statement_timestamp()), attempt, errors, forebay.has_lane(priority, tenant)
        FROM taken
    ), suspects AS (
        -- A job that may have killed a worker still waits until the leader lets it run apart from the others.
        UPDATE forebay.scheduled_jobs SET run_at = least(run_at, statement_timestamp())
        WHERE id = ANY (ids) AND forebay.is_suspect(errors)
    )
    SELECT id, CASE WHEN forebay.parked_for(run_at, errors) IS NOT NULL THEN 'parked'
                    ELSE CASE state WHEN 'scheduled' THEN 'staged' WHEN 'staged' THEN 'already_due' ELSE state END END
    FROM forebay.jobs_at(ids, seqs);
END $$;

-- Makes jobs that are delayed, or wait for a retry, due now. Limits, pauses and order keys still apply.
-- It answers `staged` for those, and else `already_due`, `in_flight`, `blocked`, `dead`, `parked` or `not_found`.
CREATE FUNCTION forebay.run_now(VARIADIC ids bigint[]) RETURNS TABLE (id bigint, outcome text) LANGUAGE sql AS $$
    SELECT id, coalesce(outcome, 'not_found')
    FROM (SELECT DISTINCT unnest(ids) AS id) AS asked FULL JOIN forebay.run_locked(ids, forebay.lock_jobs(ids)) USING (id)
    ORDER BY id
$$;

-- Internal: moves jobs that `lock_jobs` has locked, and answers for those that it finds.
CREATE FUNCTION forebay.move_locked(ids bigint[], seqs bigint[], to_queue text)
RETURNS TABLE (id bigint, outcome text, reason text) LANGUAGE plpgsql
SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off SET plan_cache_mode = force_generic_plan
AS $$
#variable_conflict use_column
BEGIN
    PERFORM forebay.refuse(forebay.fault(queue => coalesce(to_queue, '')));
    IF cardinality(seqs) > 0 THEN
        -- An entry is about to be deleted, which would read as success if the mark on its row were lost.
        PERFORM forebay.commit_durably();
    END IF;
    RETURN QUERY
    WITH job AS MATERIALIZED (
        SELECT id, seq, queue = to_queue AS is_there, CASE WHEN queue <> to_queue THEN coalesce(
            forebay.ack_fault(to_queue, forebay.needs_ack(order_key, options)), forebay.header_fault(to_queue, headers), CASE
                WHEN order_key IS NOT NULL AND target.dead_blocks_key IS NOT TRUE
                     AND (SELECT own.dead_blocks_key FROM forebay.queue_overrides AS own WHERE own.queue = moving.queue)
                THEN format('a dead job would hold up its order key in queue %s, but not in %s; '
                            'run `forebay queue set %2$s --dead-blocks-key true` first', queue, to_queue)
                -- A dead job's age counts from its death, wherever that was.
                WHEN ended_at <= now() - target.keep_dead AND (order_key IS NULL OR target.dead_blocks_key IS NOT TRUE)
                THEN format('it has been dead for longer than queue %s keeps dead jobs, and would be deleted there at once; '
                            'retry or delete it first', to_queue)
            END) END AS fault
        FROM forebay.jobs_at(ids, seqs) AS moving
        LEFT JOIN (SELECT dead_blocks_key, keep_dead FROM forebay.queue_overrides WHERE queue = to_queue) AS target ON true
    ), going AS MATERIALIZED (
        SELECT * FROM job WHERE NOT is_there AND fault IS NULL
    ), waiting AS MATERIALIZED (
        SELECT id FROM going WHERE seq IS NULL
    ), staged AS (
        UPDATE forebay.staged_jobs SET queue = to_queue WHERE id = ANY (ARRAY(TABLE waiting))
    ), scheduled AS (
        UPDATE forebay.scheduled_jobs SET queue = to_queue WHERE id = ANY (ARRAY(TABLE waiting))
    ), blocked AS (
        UPDATE forebay.blocked_jobs SET queue = to_queue WHERE id = ANY (ARRAY(TABLE waiting))
    ), dead AS (
        UPDATE forebay.dead_jobs SET queue = to_queue WHERE id = ANY (ARRAY(TABLE waiting))
    ), in_flight AS (
        UPDATE forebay.in_flight_jobs SET move_to = nullif(to_queue, queue), recall_at = '-infinity'
        WHERE seq = ANY (ARRAY(SELECT seq FROM going WHERE seq IS NOT NULL))
    ), records AS (
        UPDATE forebay.records SET queue = to_queue WHERE id = ANY (ARRAY(SELECT id FROM going))
    )
    SELECT id, CASE WHEN fault IS NOT NULL THEN 'refused'
                    WHEN (SELECT own.queue <> to_queue FROM forebay.in_flight_jobs AS own WHERE own.seq = job.seq) THEN 'requested'
                    WHEN is_there THEN 'unchanged' ELSE 'moved' END, fault
    FROM job;
END $$;

-- Moves jobs to another queue. Each keeps its id, its state, its attempts and its options. It answers:
--   moved      it is in that queue
--   requested  it is in flight, and goes once the leader has taken it back, or its running attempt has failed
--   unchanged  it was there already
--   refused    that queue cannot take it, would delete it, or would not keep its order; `reason` says why
--   not_found  it has ended, or never was
CREATE FUNCTION forebay.move_jobs(ids bigint[], queue text) RETURNS TABLE (id bigint, outcome text, reason text) LANGUAGE sql AS $$
    SELECT id, coalesce(outcome, 'not_found'), reason
    FROM (SELECT DISTINCT unnest(ids) AS id) AS asked FULL JOIN forebay.move_locked(ids, forebay.lock_jobs(ids), queue) USING (id)
    ORDER BY id
$$;
