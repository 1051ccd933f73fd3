-- Counts by minute, which are kept for a day. Nothing is written while no job waits and none completes.

ALTER TABLE forebay.completions ADD completed_at timestamptz NOT NULL DEFAULT statement_timestamp();

-- The queue '' is all queues together.
CREATE TABLE forebay.minute_completions (
    queue text COLLATE "C",
    minute timestamptz,
    jobs bigint NOT NULL,
    PRIMARY KEY (queue, minute)
);
CREATE INDEX minute_completions_by_age ON forebay.minute_completions (minute);

-- The leader's last sample of each minute. It is one row however many queues there are.
CREATE TABLE forebay.minute_backlogs (
    minute timestamptz PRIMARY KEY,
    -- A new leader found this backlog, and cannot tell for how long it had been there.
    is_inherited boolean NOT NULL,
    -- For each queue that has any, its jobs that are staged and that wait for a worker, as two numbers.
    queues jsonb NOT NULL,
    staged bigint NOT NULL,
    waiting bigint NOT NULL
);

-- Internal: the start of a minute. `date_trunc` would depend on the session's time zone.
CREATE FUNCTION forebay.minute_of(moment timestamptz) RETURNS timestamptz LANGUAGE sql IMMUTABLE AS $$
    SELECT date_bin('1 minute', moment, timestamptz 'epoch')
$$;

-- Internal: stores a sample as this minute's, unless it says nothing new. `is_first` marks a leader's first.
CREATE FUNCTION forebay.record_backlogs(sample jsonb, is_first boolean) RETURNS void LANGUAGE plpgsql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    this_minute timestamptz := forebay.minute_of(now());
    last forebay.minute_backlogs;
BEGIN
    PERFORM forebay.require_enqueuer();
    SELECT * INTO last FROM forebay.minute_backlogs WHERE minute <= this_minute ORDER BY minute DESC LIMIT 1;
    IF sample = coalesce(last.queues, '{}') AND (sample = '{}' OR last.minute = this_minute) THEN
        RETURN;
    END IF;
    INSERT INTO forebay.minute_backlogs
    SELECT this_minute, is_first, sample, coalesce(sum((value -> 0)::bigint), 0), coalesce(sum((value -> 1)::bigint), 0)
    FROM jsonb_each(sample)
    ON CONFLICT (minute) DO UPDATE SET queues = excluded.queues, staged = excluded.staged, waiting = excluded.waiting;
END $$;

-- One row for each minute of the last `span`, for one queue or for all. `staged` and `waiting` are NULL
-- in a minute in which there may have been a backlog, but no leader counted it.
CREATE FUNCTION forebay.minute_counts(queue text DEFAULT NULL, span interval DEFAULT '24 hours')
RETURNS TABLE (minute timestamptz, completed bigint, staged bigint, waiting bigint) LANGUAGE plpgsql SET jit = off AS $$
#variable_conflict use_column
DECLARE
    wanted text := minute_counts.queue;
    first timestamptz := forebay.minute_of(now() - span);
    is_unwatched boolean := NOT EXISTS (SELECT FROM forebay.leader) AND EXISTS (SELECT FROM forebay.staged_jobs);
BEGIN
    PERFORM forebay.refuse(coalesce(forebay.fault(queue => wanted),
        CASE WHEN (span BETWEEN '0' AND '24 hours') IS NOT TRUE THEN 'span must be from 0 to 24 hours' END));
    RETURN QUERY
    SELECT slot.minute, coalesce(done.jobs, 0), (backlog -> 0)::bigint, (backlog -> 1)::bigint
    FROM generate_series(first, now(), interval '1 minute') AS slot (minute)
    LEFT JOIN (
        SELECT minute, sum(jobs)::bigint AS jobs FROM (
            SELECT minute, jobs FROM forebay.minute_completions WHERE queue = coalesce(wanted, '') COLLATE "C" AND minute >= first
            UNION ALL
            SELECT forebay.minute_of(completed_at), jobs FROM forebay.completions WHERE NOT is_sum AND queue = coalesce(wanted, queue)
        ) AS parts GROUP BY minute
    ) AS done USING (minute)
    LEFT JOIN LATERAL (
        SELECT * FROM forebay.minute_backlogs WHERE minute <= slot.minute ORDER BY minute DESC LIMIT 1
    ) AS last ON true, LATERAL (
        SELECT CASE
            WHEN last.minute = slot.minute AND wanted IS NULL THEN jsonb_build_array(last.staged, last.waiting)
            WHEN last.minute = slot.minute THEN coalesce(last.queues -> wanted, '[0, 0]')
            -- The leader writes one empty sample, and then nothing until there is a backlog again.
            WHEN coalesce(last.staged + last.waiting, 0) = 0 AND NOT coalesce(
                (SELECT is_inherited FROM forebay.minute_backlogs WHERE minute > slot.minute ORDER BY minute LIMIT 1), is_unwatched)
            THEN '[0, 0]' END OFFSET 0
    ) AS sample (backlog)
    ORDER BY 1;
END $$;

-- Internal: adds up to `most` new rows of `completions` to their queues' totals and to their minutes,
-- and deletes as many counts that are over a day old. Returns whether there may be more.
CREATE FUNCTION forebay.sum_completions(most integer) RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    too_old timestamptz := now() - interval '24 hours 2 minutes';
    summed bigint;
    deleted bigint;
BEGIN
    WITH fresh AS (
        DELETE FROM forebay.completions
        WHERE ctid = ANY (ARRAY(SELECT ctid FROM forebay.completions WHERE NOT is_sum LIMIT most))
        RETURNING queue, jobs, forebay.minute_of(completed_at) AS minute
    ), old AS (
        DELETE FROM forebay.completions WHERE is_sum AND queue = ANY (ARRAY(SELECT DISTINCT queue FROM fresh))
        RETURNING queue, jobs
    ), sums AS (
        INSERT INTO forebay.completions
        SELECT queue, sum(jobs), true FROM (TABLE old UNION ALL SELECT queue, jobs FROM fresh) AS parts GROUP BY queue
    ), minutes AS (
        INSERT INTO forebay.minute_completions AS stored
        SELECT coalesce(queue, ''), minute, sum(jobs) FROM fresh GROUP BY minute, ROLLUP (queue)
        ON CONFLICT (queue, minute) DO UPDATE SET jobs = stored.jobs + excluded.jobs
    )
    SELECT count(*) INTO summed FROM fresh;

    DELETE FROM forebay.minute_backlogs WHERE minute < too_old;
    DELETE FROM forebay.minute_completions
    WHERE ctid = ANY (ARRAY(SELECT ctid FROM forebay.minute_completions WHERE minute < too_old ORDER BY minute LIMIT most));
    GET DIAGNOSTICS deleted = ROW_COUNT;
    RETURN most IN (summed, deleted);
END $$;

-- Internal: removes what has outlived its time, a batch of each sort. A batch has `most` rows, or 20
-- times as many where each costs little. Returns whether there may be more.
CREATE OR REPLACE FUNCTION forebay.prune(most integer) RETURNS boolean LANGUAGE plpgsql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET jit = off
AS $$
DECLARE
    target record;
    reviewed bigint;
    more boolean := false;
BEGIN
    FOR target IN VALUES
        ('forebay.unique_keys', 'job_id', (SELECT min(review_at) FROM forebay.unique_keys), most),
        ('forebay.records', 'id', (SELECT min(review_at) FROM forebay.records), most),
        ('forebay.cancellations', 'id', (SELECT min(review_at) FROM forebay.cancellations), most),
        -- Each of these can be a megabyte.
        ('forebay.payloads', 'job_id', (SELECT min(review_at) FROM forebay.payloads), most / 20 + 1)
    LOOP
        -- Planning the statement is most of what an idle call would cost.
        CONTINUE WHEN (target.column3 <= now()) IS NOT TRUE;
        EXECUTE format($sql$
            WITH due AS MATERIALIZED (
                SELECT ctid, (SELECT true FROM forebay.job_rows AS job
                              WHERE job.id = own.%2$I AND options IS NOT NULL LIMIT 1) AS needed
                FROM %1$s AS own WHERE review_at <= now() ORDER BY review_at LIMIT $1 FOR UPDATE SKIP LOCKED
            ), kept AS (
                UPDATE %1$s SET review_at = now() + '1 day' WHERE ctid = ANY (ARRAY(SELECT ctid FROM due WHERE needed))
            ), gone AS (
                DELETE FROM %1$s WHERE ctid = ANY (ARRAY(SELECT ctid FROM due WHERE needed IS NULL))
            )
            SELECT count(*) FROM due$sql$, target.column1, target.column2)
        INTO reviewed USING target.column4;
        more := more OR reviewed = target.column4;
    END LOOP;

    DELETE FROM forebay.rate_marks
    WHERE ctid = ANY (ARRAY(SELECT ctid FROM forebay.rate_marks WHERE keep_until < now() LIMIT most));

    DELETE FROM forebay.lease_workers WHERE ctid = ANY (ARRAY(
        SELECT ctid FROM forebay.lease_workers WHERE seen_at < now() - interval '1 minute' LIMIT most FOR UPDATE SKIP LOCKED));

    RETURN true = ANY (ARRAY[more, forebay.sum_completions(most * 20), forebay.prune_dead(most, 32 << 20),
                             forebay.prune_history(most * 20, 32 << 20), forebay.prune_seq_notes(most)]);
END $$;
