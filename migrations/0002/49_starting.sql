-- Starting many attempts, and storing what many report, each in one statement.
--
-- The arrays have an element for each attempt, and so has the answer: true, false if the attempt is
-- over, or NULL if another transaction has locked one of its rows. The caller then asks again.
-- No job's row or record is waited for, so none holds up the others.

-- Internal: fails unless the caller may execute this function. A public function borrows the grant on
-- a restricted one in this way, so that no role needs a new grant.
CREATE FUNCTION forebay.require_grant(signature text) RETURNS void LANGUAGE plpgsql STABLE AS $$
BEGIN
    IF NOT has_function_privilege(coalesce(nullif(current_setting('role'), 'none'), session_user), signature, 'EXECUTE') THEN
        RAISE insufficient_privilege USING MESSAGE = 'permission denied for function ' || signature;
    END IF;
END $$;

-- Internal: as `start`, and false for an attempt that must not run. Only private jobs get their payloads,
-- since the entries of the others have them. The answer ends before the job that would take those past
-- `most_bytes`, unless that is the first. Safe to repeat.
CREATE FUNCTION forebay.start_many(
    job_ids bigint[], epochs bigint[], seqs bigint[], most_bytes bigint, OUT answers boolean[], OUT payloads text[]
) LANGUAGE plpgsql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp SET lock_timeout = '1s'
-- The tables swing between empty and full, so their statistics must not choose the plan.
SET enable_seqscan = off SET enable_bitmapscan = off SET enable_hashjoin = off SET enable_mergejoin = off
SET enable_material = off SET enable_memoize = off SET jit = off SET plan_cache_mode = force_generic_plan
AS $$
BEGIN
    PERFORM forebay.require_grant('forebay.start(bigint, text)');
    WITH given AS (
        SELECT asked.*, job.*, sum(private_bytes) OVER (ORDER BY place ROWS UNBOUNDED PRECEDING) AS bytes
        FROM unnest(job_ids, epochs, seqs) WITH ORDINALITY AS asked (id, epoch, seq, place) LEFT JOIN LATERAL (
            SELECT ctid AS address, options ? 'track_for' AS is_tracked, payload, options,
                   CASE WHEN options ? 'private' THEN payload_bytes END AS private_bytes
            FROM forebay.in_flight_jobs WHERE seq = asked.seq AND epoch = asked.epoch AND id + 0 = asked.id
                AND NOT cancelled AND (forebay.deadline(options) <= clock_timestamp()) IS NOT TRUE OFFSET 0
        ) AS job ON true
    ), job AS MATERIALIZED (
        -- A lock is a write, whose commit waits for the disk. Only a record needs one.
        SELECT place, id, seq, is_tracked, CASE WHEN address IS NULL THEN false WHEN is_tracked THEN (
            SELECT NOT cancelled FROM forebay.in_flight_jobs WHERE ctid = address FOR UPDATE SKIP LOCKED
        ) ELSE true END AS answer,
        -- If someone has deleted a large payload, its job gets one that does not decode.
        CASE WHEN options ? 'private' THEN coalesce(forebay.payload_of(payload, options)::text, '') END AS payload
        FROM given WHERE place = 1 OR (bytes > most_bytes) IS NOT TRUE
    ), started AS (
        -- A rewound Redis can deliver an entry again while its first run, output stored, acknowledges.
        UPDATE forebay.records AS stored SET started_at = clock_timestamp(), started_seq = job.seq,
            output = CASE WHEN started_seq = job.seq THEN output END
        -- With `=`, a plan that was made while the table was small would read all of it.
        FROM job WHERE answer AND is_tracked AND stored.id BETWEEN job.id AND job.id AND CASE WHEN stored.xmax = 0 THEN true
            ELSE EXISTS (SELECT FROM forebay.records WHERE ctid = stored.ctid FOR UPDATE SKIP LOCKED) END
        RETURNING stored.id
    )
    -- A record that exists but was not updated is locked.
    SELECT array_agg(CASE WHEN answer AND is_tracked AND id NOT IN (TABLE started)
                               AND (SELECT true FROM forebay.records WHERE id = job.id) THEN NULL
                          ELSE answer END ORDER BY place),
           array_agg(payload ORDER BY place)
    INTO answers, payloads FROM job;
END $$;

-- Internal: as `report`. Safe to repeat. Of two reports on one attempt, either is stored, but not both.
CREATE FUNCTION forebay.report_many(job_ids bigint[], epochs bigint[], seqs bigint[], progresses jsonb[], outputs jsonb[])
RETURNS boolean[] LANGUAGE plpgsql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp SET lock_timeout = '1s'
SET enable_seqscan = off SET enable_bitmapscan = off SET enable_hashjoin = off SET enable_mergejoin = off
SET enable_material = off SET enable_memoize = off SET jit = off SET plan_cache_mode = force_generic_plan
AS $$
DECLARE
    answers boolean[];
BEGIN
    PERFORM forebay.require_grant('forebay.report(bigint, text, jsonb, jsonb)');
    PERFORM forebay.refuse(CASE
        WHEN EXISTS (SELECT FROM unnest(progresses) AS progress WHERE octet_length(progress::text) > 16384)
            THEN 'progress must be at most 16384 bytes of JSON'
        WHEN EXISTS (SELECT FROM unnest(outputs) AS output WHERE octet_length(output::text) > 1048576)
            THEN 'output must be at most 1048576 bytes of JSON' END);
    IF num_nonnulls(VARIADIC outputs) > 0 THEN
        PERFORM forebay.commit_durably();
    END IF;
    WITH job AS MATERIALIZED (
        SELECT asked.*, is_tracked, is_member, CASE WHEN address IS NULL THEN false ELSE (
            SELECT true FROM forebay.in_flight_jobs WHERE ctid = address FOR UPDATE SKIP LOCKED) END AS answer
        FROM unnest(job_ids, epochs, seqs, progresses, outputs) WITH ORDINALITY AS asked (id, epoch, seq, progress, output, place)
        LEFT JOIN LATERAL (
            SELECT ctid AS address, options ? 'track_for' AS is_tracked, options ? 'workflow' AS is_member
            FROM forebay.in_flight_jobs WHERE seq = asked.seq AND epoch = asked.epoch AND id + 0 = asked.id OFFSET 0
        ) AS own ON true
    ), members AS (
        UPDATE forebay.workflow_members AS stored SET output = job.output
        FROM job WHERE answer AND is_member AND job.output IS NOT NULL AND stored.id BETWEEN job.id AND job.id
    ), reported AS (
        UPDATE forebay.records AS stored
        SET progress = coalesce(job.progress, stored.progress), output = coalesce(job.output, stored.output)
        FROM job WHERE answer AND is_tracked AND stored.id BETWEEN job.id AND job.id AND CASE WHEN stored.xmax = 0 THEN true
            ELSE EXISTS (SELECT FROM forebay.records WHERE ctid = stored.ctid FOR UPDATE SKIP LOCKED) END
        RETURNING stored.id
    )
    SELECT array_agg(CASE WHEN answer AND is_tracked AND id NOT IN (TABLE reported)
                               AND (SELECT true FROM forebay.records WHERE id = job.id) THEN NULL
                          ELSE answer END ORDER BY place)
    INTO answers FROM job;
    RETURN answers;
END $$;

-- A record is rewritten when its job starts and whenever it reports. With room on its page, that
-- touches no index.
ALTER TABLE forebay.records SET (fillfactor = 45);
