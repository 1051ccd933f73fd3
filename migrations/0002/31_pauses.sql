-- Pauses that end by themselves.
--
-- `paused` lasts until someone resumes. `paused_until` is kept beside it, so that a handler which asks
-- for a short pause cannot end an operator's. Nothing is written when that time comes.

ALTER TABLE forebay.flow_overrides ADD paused_until timestamptz;

CREATE OR REPLACE VIEW forebay.flow_rules AS
SELECT queue, nullif(tenant, '') AS tenant, concurrency, rate, per,
       paused OR (paused_until > statement_timestamp()) IS TRUE AS paused,
       CASE WHEN paused_until > statement_timestamp() AND NOT paused THEN paused_until END AS paused_until
FROM forebay.flow_overrides
WHERE concurrency IS NOT NULL OR rate IS NOT NULL OR paused OR paused_until > statement_timestamp();

-- Internal: changes the limits if `pausing` is NULL, and otherwise only the pause.
CREATE OR REPLACE FUNCTION forebay.change_rule(rule forebay.flow_overrides, pausing boolean) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    -- The leader only asks whether the revision differs, so one new value serves a whole transaction.
    -- The time is in it because transaction ids repeat after a restore into another server.
    own_revision bigint := hashint8extended(txid_current(), (extract(epoch FROM now()) * 1000000)::bigint);
    old forebay.flow_overrides;
BEGIN
    PERFORM forebay.refuse(CASE
        WHEN rule.tenant = '' THEN 'tenant must not be empty; leave it out for the whole queue'
        WHEN rule.tenant = '*' AND pausing IS NOT NULL THEN 'tenant * cannot be paused; pause the whole queue'
        WHEN forebay.fault(run_at => rule.paused_until) IS NOT NULL THEN 'until must be in the years 1970 to 9999'
        ELSE forebay.fault(queue => coalesce(rule.queue, ''), tenant => nullif(rule.tenant, '*')) END);
    rule.tenant := coalesce(rule.tenant, '');
    -- A transaction steps over each row that it has replaced or deleted. So what concerns the whole queue
    -- is done only at its first change, and a rule that stays the same is not written.
    INSERT INTO forebay.queue_overrides AS stored (queue, revision) VALUES (rule.queue, own_revision)
    ON CONFLICT (queue) DO UPDATE SET revision = own_revision WHERE stored.revision <> own_revision;
    IF FOUND THEN
        DELETE FROM forebay.flow_overrides
        WHERE queue || '' = rule.queue AND concurrency IS NULL AND rate IS NULL AND NOT paused
          AND coalesce(paused_until, '-infinity') <= statement_timestamp();
    END IF;

    SELECT * INTO old FROM forebay.flow_overrides WHERE queue = rule.queue AND tenant = rule.tenant;
    IF pausing IS NULL THEN
        SELECT old.paused IS TRUE, old.paused_until INTO rule.paused, rule.paused_until;
    ELSE
        SELECT old.concurrency, old.rate, old.per, pausing INTO rule.concurrency, rule.rate, rule.per, rule.paused;
    END IF;
    IF num_nonnulls(rule.concurrency, rule.rate) = 0 AND (rule.paused OR rule.paused_until > statement_timestamp()) IS NOT TRUE THEN
        DELETE FROM forebay.flow_overrides WHERE queue = rule.queue AND tenant = rule.tenant;
    ELSIF rule IS DISTINCT FROM old THEN
        INSERT INTO forebay.flow_overrides SELECT rule.* ON CONFLICT (queue, tenant) DO UPDATE SET
            concurrency = rule.concurrency, rate = rule.rate, per = rule.per, paused = rule.paused, paused_until = rule.paused_until;
    END IF;
    PERFORM forebay.ring('settings');
END $$;
-- Finds the rules that no longer say anything, without reading the queue's others. It is on an expression,
-- so that no statistics can make the primary key look as good.
CREATE INDEX flow_overrides_lapsing ON forebay.flow_overrides ((queue || ''), coalesce(paused_until, '-infinity'))
    WHERE concurrency IS NULL AND rate IS NULL AND NOT paused;

-- Replaces the limits of a queue, of one of its tenants, or of each tenant (*) that has no such
-- limit of its own. With neither limit given, it removes them.
CREATE OR REPLACE FUNCTION forebay.set_limits(
    queue text, tenant text DEFAULT NULL, concurrency bigint DEFAULT NULL, rate bigint DEFAULT NULL,
    per interval DEFAULT NULL
) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM forebay.refuse(CASE
        WHEN concurrency NOT BETWEEN 1 AND 1000000 THEN 'concurrency must be from 1 to 1000000; to stop jobs, pause them'
        WHEN rate NOT BETWEEN 1 AND 1000000000 THEN 'rate must be from 1 to 1000000000; to stop jobs, pause them'
        -- In seconds, as the enqueuer reads it. Intervals compare by other rules.
        WHEN extract(epoch FROM per) NOT BETWEEN 0.001 AND 31 * 86400
            THEN 'a rate''s period must be from 1 millisecond to 31 days'
        WHEN per IS NOT NULL AND rate IS NULL THEN 'per needs a rate'
        WHEN concurrency IS NOT NULL THEN forebay.ack_fault(queue, 'a concurrency limit') END);
    PERFORM forebay.change_rule((queue, tenant, concurrency::integer, rate::integer,
                                 CASE WHEN rate IS NOT NULL THEN coalesce(per, '1 second') END, false, NULL), NULL);
END $$;

-- Internal: warns if nothing is known of this queue. A misspelt pause would leave the real one running.
CREATE FUNCTION forebay.warn_if_unknown(queue text) RETURNS void LANGUAGE plpgsql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    IF forebay.fault(queue => coalesce(queue, '')) IS NULL
        AND NOT EXISTS (SELECT FROM forebay.queues AS own WHERE own.queue = warn_if_unknown.queue)
        AND NOT EXISTS (SELECT FROM forebay.staged_jobs AS job WHERE job.queue = warn_if_unknown.queue) THEN
        RAISE NOTICE 'until now, queue % has had neither a job nor a setting', queue
            USING HINT = 'If the name is misspelt, delete_queue removes it.';
    END IF;
END $$;

ALTER FUNCTION forebay.pause RENAME TO replaced_pause;

-- Pauses a queue or one of its tenants, until the given time or else until it is resumed. It replaces
-- an earlier pause of the same scope.
CREATE FUNCTION forebay.pause(queue text, tenant text DEFAULT NULL, until timestamptz DEFAULT NULL) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    PERFORM forebay.warn_if_unknown(queue);
    PERFORM forebay.change_rule((queue, tenant, NULL, NULL, NULL, NULL, until), until IS NULL);
END $$;
DO $$ BEGIN PERFORM forebay.finish_replacing('pause'); END $$;

CREATE OR REPLACE FUNCTION forebay.resume(queue text, tenant text DEFAULT NULL) RETURNS void LANGUAGE sql AS $$
    SELECT forebay.change_rule((queue, tenant, NULL, NULL, NULL, NULL, NULL), false)
$$;

-- Internal: makes the pauses that these attempts ask for, given as to `end_attempts`. It never shortens
-- one. An attempt that has ended asks for nothing, so a repeat changes nothing.
CREATE FUNCTION forebay.pause_for_attempts(epochs bigint[], seqs bigint[], endings text[], delays float8[]) RETURNS void
LANGUAGE plpgsql SET lock_timeout = '250ms' AS $$
DECLARE
    wish record;
BEGIN
    FOR wish IN
        SELECT job.queue, CASE ending WHEN 'pause_tenant' THEN job.tenant ELSE '' END AS tenant,
               statement_timestamp() + make_interval(secs => least(greatest(max(delay), 0), 365 * 86400)) AS until
        FROM unnest(epochs, seqs, endings, delays) AS ask (epoch, seq, ending, delay),
             LATERAL (SELECT queue, tenant FROM forebay.in_flight_jobs WHERE seq = ask.seq AND epoch = ask.epoch OFFSET 0) AS job
        WHERE ending = 'pause_queue' OR (ending = 'pause_tenant' AND job.tenant <> '')
        GROUP BY 1, 2 ORDER BY 1, 2
    LOOP
        -- Every change of a queue's rules takes this lock first.
        INSERT INTO forebay.queue_overrides AS stored (queue) VALUES (wish.queue)
        ON CONFLICT (queue) DO UPDATE SET revision = stored.revision WHERE false;
        -- The leader need not hear that a pause has grown: it reads the rules again when the old time comes.
        UPDATE forebay.flow_overrides SET paused_until = greatest(paused_until, wish.until)
        WHERE queue = wish.queue AND tenant = wish.tenant AND (paused OR paused_until > clock_timestamp() + '1 second');
        IF NOT FOUND THEN
            PERFORM forebay.pause(wish.queue, nullif(wish.tenant, ''), greatest(wish.until,
                (SELECT paused_until FROM forebay.flow_overrides WHERE queue = wish.queue AND tenant = wish.tenant)));
        END IF;
    END LOOP;
-- An operator's open transaction must not keep attempts from ending. The next job will ask again.
EXCEPTION WHEN lock_not_available THEN NULL;
END $$;

ALTER FUNCTION forebay.snooze RENAME TO replaced_snooze;

-- Puts the job off without charging the attempt: call it, commit, and then XACK. It answers as `fail` does.
-- `pause` is `tenant` or `queue`, to hold back those jobs for as long.
CREATE FUNCTION forebay.snooze(job_id bigint, entry_id text, delay interval DEFAULT '0', pause text DEFAULT NULL)
RETURNS text LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    job forebay.in_flight_jobs := forebay.find_own_attempt(job_id, entry_id);
BEGIN
    PERFORM forebay.refuse('pause must be tenant or queue') WHERE pause NOT IN ('tenant', 'queue');
    RETURN coalesce((SELECT state FROM forebay.end_attempts(
        ARRAY[job.epoch], ARRAY[job.seq], ARRAY[coalesce('pause_' || pause, 'snooze')], '{snoozed}',
        ARRAY[coalesce(extract(epoch FROM delay), 0)::float8])), 'lease_lost');
END $$;
DO $$ BEGIN PERFORM forebay.finish_replacing('snooze'); END $$;
