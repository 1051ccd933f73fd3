-- Creating a workflow, adding jobs to it, and recording what becomes of them.

-- Creates a workflow, and returns its id. Unless it is `open`, add its members in this transaction.
CREATE FUNCTION forebay.create_workflow(name text, open boolean DEFAULT false, keep_for interval DEFAULT NULL)
RETURNS bigint LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    created bigint;
BEGIN
    PERFORM forebay.refuse('a workflow''s name must be 1 to 256 bytes') WHERE coalesce(octet_length(name), 0) NOT BETWEEN 1 AND 256;
    INSERT INTO forebay.workflow_entries (name, is_open, keep_for)
    VALUES (name, create_workflow.open IS TRUE, make_interval(secs => coalesce(forebay.seconds('keep_for', keep_for), 86400)))
    RETURNING id INTO created;
    -- Without an event, the leader would never end a workflow that gets no members.
    INSERT INTO forebay.workflow_events (workflow) VALUES (created);
    RETURN created;
END $$;

-- Internal: keeps a workflow from ending before this transaction does, and returns its row as the
-- leader will make it. Any number of transactions can hold this lock, and the counts still change.
CREATE FUNCTION forebay.hold_workflow(workflow bigint) RETURNS forebay.workflow_entries LANGUAGE plpgsql AS $$
DECLARE
    entry forebay.workflow_entries;
BEGIN
    PERFORM FROM forebay.workflow_entries WHERE id = workflow FOR KEY SHARE;
    SELECT * INTO entry FROM forebay.workflow_entries WHERE id = workflow;
    IF NOT FOUND THEN
        PERFORM forebay.refuse(format('there is no workflow %s: it was never committed, or is past its retention',
                                      coalesce(workflow::text, 'NULL')));
    END IF;
    entry.is_cancelled := entry.is_cancelled OR forebay.is_requested(workflow, 'cancel');
    IF entry.state = 'failed' AND forebay.is_requested(workflow, 'reopen') THEN
        entry.state := 'running';
    END IF;
    RETURN entry;
END $$;

-- Internal: raises an error unless a workflow can take more jobs. Returns whether this transaction created it.
CREATE FUNCTION forebay.admit_to_workflow(to_workflow bigint) RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    entry forebay.workflow_entries := forebay.hold_workflow(to_workflow);
BEGIN
    IF entry.is_cancelled THEN
        PERFORM forebay.refuse(format('workflow %s has been cancelled', to_workflow));
    -- In a procedure that commits, the statement is older than the transaction.
    ELSIF entry.created_in = txid_current() AND entry.created_at >= least(now(), statement_timestamp()) THEN
        RETURN true;
    -- One that was committed empty has ended, even if the leader has yet to say so.
    ELSIF entry.state <> 'running' OR (NOT entry.is_open AND entry.total = 0 AND NOT EXISTS (
        SELECT FROM forebay.workflow_events WHERE workflow = to_workflow AND total > 0))
    THEN
        PERFORM forebay.refuse(format('workflow %s has ended; add jobs in the transaction that creates it, '
                                      'from one of its members, or while it is open', to_workflow));
    END IF;
    RETURN false;
END $$;

-- Internal: a checked job on its way into a workflow. A negative dependency is the place, from 1,
-- of an earlier job in the same call.
CREATE TYPE forebay.new_member AS (
    queue text, kind text, payload jsonb, payload_bytes integer, headers jsonb, run_at timestamptz, max_attempts integer,
    priority integer, tenant text, order_key text, options jsonb, depends_on bigint[]
);

-- Internal: what is wrong with a job's place in a workflow, or NULL.
CREATE FUNCTION forebay.member_fault(options jsonb, depends_on bigint[]) RETURNS text LANGUAGE sql IMMUTABLE AS $$
    SELECT CASE
        WHEN options ? 'debounce' THEN 'a job of a workflow cannot be debounced'
        WHEN options ->> 'callback' NOT IN ('completed', 'failed', 'ended') THEN 'callback must be completed, failed or ended'
        WHEN options ? 'callback' AND (cardinality(depends_on) > 0 OR options ? 'even_if_failed')
            THEN 'a callback waits for its whole workflow, and takes neither depends_on nor even_if_failed'
        WHEN num_nulls(VARIADIC depends_on) > 0 THEN 'depends_on must not have a NULL'
        WHEN cardinality(depends_on) > 100000 THEN 'a job can depend on at most 100000 others'
    END
$$;

-- Internal: adds jobs to a workflow, and answers for each as `try_enqueue` does. A duplicate is not added.
CREATE FUNCTION forebay.stage_members(
    to_workflow bigint, jobs forebay.new_member[], OUT ids bigint[], OUT duplicates boolean[]
) LANGUAGE plpgsql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off
SET plan_cache_mode = force_generic_plan
AS $$
DECLARE
    is_new boolean := forebay.admit_to_workflow(to_workflow);
    has record;
    keyed record;
    holder bigint;
BEGIN
    SELECT coalesce(array_agg(nextval('forebay.staged_jobs_id_seq')), '{}') AS ids,
           min(forebay.member_fault(options, depends_on)) AS fault,
           array_agg(DISTINCT queue COLLATE "C") FILTER (WHERE options -> 'callback' IS NULL) AS queues,
           bool_or(options ? 'unique_key') AS keys, bool_or(options ? 'track_for') AS records,
           bool_or(options ? 'callback') AS callbacks, bool_or(cardinality(depends_on) > 0) AS dependencies
    INTO has FROM unnest(jobs);
    PERFORM forebay.refuse(coalesce(has.fault, (SELECT min(forebay.ack_fault(queue, 'a member of a workflow'))
                                                FROM unnest(has.queues) AS queue)));
    ids := has.ids;
    duplicates := array_fill(false, ARRAY[cardinality(ids)]);

    IF has.keys THEN
        -- No job of this call has a row yet, so only the first with each key may claim it.
        FOR keyed IN
            SELECT ordinality AS n, kind, options, min(ordinality) OVER (PARTITION BY kind, options ->> 'unique_key') AS first
            FROM unnest(jobs) WITH ORDINALITY WHERE options ? 'unique_key' ORDER BY n
        LOOP
            holder := CASE WHEN keyed.first < keyed.n THEN ids[keyed.first]
                           ELSE (forebay.claim_key(ids[keyed.n], keyed.kind, keyed.options)).holder END;
            duplicates[keyed.n] := holder <> ids[keyed.n];
            ids[keyed.n] := holder;
        END LOOP;
    END IF;

    WITH job AS MATERIALIZED (
        SELECT ids[ordinality] AS id, ordinality AS n, statement_timestamp() AS enqueued_at, queue, kind, payload, payload_bytes,
               headers, run_at, max_attempts, priority, tenant, order_key, options ->> 'callback' AS callback,
               coalesce(options, '{}') || (SELECT jsonb_build_object('workflow', to_workflow)) AS options,
               CASE WHEN cardinality(depends_on) > 0 THEN ARRAY(
                   SELECT DISTINCT coalesce(CASE WHEN given BETWEEN 1 - ordinality AND -1 THEN ids[-given] END, given)
                   FROM unnest(depends_on) AS given ORDER BY 1 DESC) END AS needs
        FROM unnest(jobs) WITH ORDINALITY WHERE NOT duplicates[ordinality]
    ), members AS (
        INSERT INTO forebay.workflow_members (id, workflow, kind, callback) SELECT id, to_workflow, kind, callback FROM job
    ), edges AS (
        INSERT INTO forebay.workflow_dependencies SELECT id, unnest(needs) FROM job WHERE needs IS NOT NULL
    ), staged AS (
        INSERT INTO forebay.staged_jobs (:job_columns, tenant, run_at, laned) OVERRIDING SYSTEM VALUE
        SELECT :job_columns, tenant, run_at, forebay.has_lane(priority, tenant) FROM job WHERE needs IS NULL AND callback IS NULL
    ), blocked AS (
        INSERT INTO forebay.blocked_jobs (:job_columns, tenant, run_at, attempt, workflow, waits_for, dependencies)
        SELECT :job_columns, tenant, run_at, 0, to_workflow, needs[1], coalesce(cardinality(needs), 0)
        FROM job WHERE needs IS NOT NULL OR callback IS NOT NULL
    )
    -- In an older workflow, a dependency may have ended already, and the workflow may be being cancelled.
    INSERT INTO forebay.workflow_events (workflow, total, callbacks, jobs)
    SELECT to_workflow, count(*) - count(callback), count(callback), coalesce(
        array_agg(id) FILTER (WHERE NOT is_new) || array_agg(needs[1]) FILTER (WHERE NOT is_new AND needs IS NOT NULL), '{}')
    FROM job GROUP BY CASE WHEN NOT is_new THEN n / 100 END;

    IF has.records THEN
        INSERT INTO forebay.records SELECT ids[ordinality], queue, kind, max_attempts, priority, tenant, order_key
        FROM unnest(jobs) WITH ORDINALITY WHERE options ? 'track_for' AND NOT duplicates[ordinality];
    END IF;
    IF has.dependencies THEN
        -- A dependency has a lower id than its dependent, so there can be no cycle.
        PERFORM forebay.refuse(format('job %s is not a member of workflow %s, so no member can depend on it%s',
            dependency, to_workflow, CASE WHEN dependency = ANY (ids) THEN '; it holds the unique key of one that was refused' END))
        FROM unnest(ids, duplicates) AS job (id, duplicate),
            LATERAL (SELECT dependency FROM forebay.workflow_dependencies WHERE dependent = job.id OFFSET 0) AS edge
        WHERE NOT duplicate AND (dependency < job.id AND (
            SELECT workflow = to_workflow AND callback IS NULL FROM forebay.workflow_members WHERE id = dependency)) IS NOT TRUE;
    END IF;
    IF has.callbacks THEN
        PERFORM forebay.refuse('a workflow can have at most 100 callbacks waiting')
        FROM forebay.blocked_jobs WHERE workflow = to_workflow AND waits_for IS NULL HAVING count(*) > 100;
    END IF;
END $$;

-- Internal: gives these members and callbacks a new state, and appends the events. Call it in the
-- transaction that changes their jobs. A member that has completed or been cancelled stays so, and
-- a repeat does nothing, so each is counted once.
CREATE FUNCTION forebay.mark_members(ids bigint[], new_state text) RETURNS void LANGUAGE plpgsql
SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off SET plan_cache_mode = force_generic_plan
AS $$
BEGIN
    WITH changed AS (
        UPDATE forebay.workflow_members SET was = state, state = new_state, output = CASE new_state WHEN 'completed' THEN output END
        WHERE id = ANY (ids) AND state NOT IN ('completed', 'cancelled', new_state)
        RETURNING id, workflow, was, callback IS NULL AS is_member
    ), counted AS (
        SELECT workflow, count(*) FILTER (WHERE is_member) AS members, count(*) FILTER (WHERE NOT is_member) AS callbacks,
               count(*) FILTER (WHERE is_member AND was = 'dead') AS were_dead, count(*) FILTER (WHERE was = 'stuck') AS were_stuck,
               array_agg(id) AS jobs
        FROM (SELECT *, (row_number() OVER () - 1) / 200 AS piece FROM changed) AS numbered GROUP BY workflow, piece
    )
    INSERT INTO forebay.workflow_events (workflow, completed, dead, cancelled, stuck, callbacks, request, jobs)
    SELECT workflow, members * (new_state = 'completed')::integer, members * (new_state = 'dead')::integer - were_dead,
           members * (new_state = 'cancelled')::integer, members * (new_state = 'stuck')::integer - were_stuck,
           -callbacks * (new_state IN ('completed', 'cancelled'))::integer,
           CASE WHEN new_state = 'pending' AND members > 0 THEN 'reopen' END, jobs
    FROM counted;
END $$;
