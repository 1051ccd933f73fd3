-- Flow control: limits and pauses, which the enqueuer applies as it admits jobs.

-- `tenant` is empty for the queue as a whole, and * for each tenant's default.
CREATE TABLE forebay.flow_overrides (
    queue text COLLATE "C",
    tenant text COLLATE "C",
    concurrency integer,
    rate integer,
    per interval,
    paused boolean NOT NULL DEFAULT false,
    PRIMARY KEY (queue, tenant)
);

CREATE VIEW forebay.flow_rules AS
SELECT queue, nullif(tenant, '') AS tenant, concurrency, rate, per, paused FROM forebay.flow_overrides;

CREATE TRIGGER guard INSTEAD OF INSERT OR UPDATE OR DELETE ON forebay.flow_rules FOR EACH ROW
    EXECUTE FUNCTION forebay.guard_view('set_limits, pause or resume');

-- When a job was last sent under a rate of less than one a second, so that a new leader waits out
-- the rest of the gap. Under a faster rate it just waits for one gap.
CREATE TABLE forebay.rate_marks (
    queue text COLLATE "C",
    tenant text COLLATE "C",
    sent_at timestamptz NOT NULL,
    keep_until timestamptz NOT NULL,
    PRIMARY KEY (queue, tenant)
);
CREATE INDEX rate_marks_age ON forebay.rate_marks (keep_until);

-- Internal: changes the limits if `pausing` is NULL, and otherwise only the pause.
CREATE FUNCTION forebay.change_rule(rule forebay.flow_overrides, pausing boolean) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM forebay.refuse(CASE
        WHEN rule.tenant = '' THEN 'tenant must not be empty; leave it out for the whole queue'
        WHEN rule.tenant = '*' AND pausing IS NOT NULL THEN 'tenant * cannot be paused; pause the whole queue'
        ELSE forebay.fault(queue => coalesce(rule.queue, ''), tenant => nullif(rule.tenant, '*')) END);
    rule.tenant := coalesce(rule.tenant, '');
    INSERT INTO forebay.queue_overrides AS stored (queue, revision) VALUES (rule.queue, 1)
    ON CONFLICT (queue) DO UPDATE SET revision = stored.revision + 1;
    INSERT INTO forebay.flow_overrides AS stored
    VALUES (rule.queue, rule.tenant, rule.concurrency, rule.rate, rule.per, coalesce(pausing, false))
    ON CONFLICT (queue, tenant) DO UPDATE SET
        concurrency = CASE WHEN pausing IS NULL THEN rule.concurrency ELSE stored.concurrency END,
        rate = CASE WHEN pausing IS NULL THEN rule.rate ELSE stored.rate END,
        per = CASE WHEN pausing IS NULL THEN rule.per ELSE stored.per END,
        paused = coalesce(pausing, stored.paused);
    DELETE FROM forebay.flow_overrides
    WHERE queue = rule.queue AND tenant = rule.tenant AND concurrency IS NULL AND rate IS NULL AND NOT paused;
    PERFORM forebay.ring('settings');
END $$;

-- Replaces the limits of a queue, of one of its tenants, or of each tenant (*) that has no such
-- limit of its own. With neither limit given, it removes them.
CREATE FUNCTION forebay.set_limits(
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
                                 CASE WHEN rate IS NOT NULL THEN coalesce(per, '1 second') END, false), NULL);
END $$;

CREATE FUNCTION forebay.pause(queue text, tenant text DEFAULT NULL) RETURNS void LANGUAGE sql AS $$
    SELECT forebay.change_rule((queue, tenant, NULL, NULL, NULL, NULL), true)
$$;

CREATE FUNCTION forebay.resume(queue text, tenant text DEFAULT NULL) RETURNS void LANGUAGE sql AS $$
    SELECT forebay.change_rule((queue, tenant, NULL, NULL, NULL, NULL), false)
$$;

-- Internal: a staged job's bytes in a window. Negated if it is not to be sent: it is not due,
-- has expired, or is too large.
CREATE FUNCTION forebay.weigh(payload_bytes integer, headers jsonb, run_at timestamptz, options jsonb)
RETURNS bigint LANGUAGE sql STABLE AS $$
    SELECT (greatest(payload_bytes, 1)::bigint + coalesce(octet_length(headers::text), 0))
        * CASE WHEN run_at > now() OR payload_bytes > 1048576 OR forebay.deadline(options) <= now() THEN -1 ELSE 1 END
$$;

-- Why a staged or scheduled job has not been sent to a worker, in words. NULL for any other job.
CREATE FUNCTION forebay.why_waiting(job_id bigint) RETURNS text LANGUAGE plpgsql STABLE SET jit = off AS $$
DECLARE
    job forebay.job_rows;
    settings forebay.queues;
    earlier record;
    sent record;
    rule record;
BEGIN
    SELECT * INTO job FROM forebay.job_rows WHERE id = job_id AND state IN ('staged', 'scheduled');
    IF NOT FOUND THEN
        RETURN NULL;
    ELSIF job.run_at > statement_timestamp() THEN
        RETURN format('time: its %s is due at %s', CASE WHEN job.attempt = 0 THEN 'first attempt' ELSE 'retry' END,
                      forebay.time_text(job.run_at));
    END IF;
    SELECT * INTO rule FROM forebay.flow_overrides WHERE queue = job.queue AND tenant IN ('', job.tenant) AND paused
    ORDER BY tenant LIMIT 1;
    IF FOUND THEN
        RETURN format('pause: its %s is paused', CASE rule.tenant WHEN '' THEN 'queue' ELSE 'tenant' END);
    END IF;

    SELECT * INTO settings FROM forebay.queues WHERE queue = job.queue;
    SELECT id, state INTO earlier FROM forebay.job_rows
    WHERE queue = job.queue AND order_key = job.order_key AND (id < job.id OR state = 'in_flight')
      AND (state <> 'dead' OR settings.dead_blocks_key)
    ORDER BY state <> 'in_flight', id LIMIT 1;
    IF FOUND THEN
        RETURN format('order: job %s of its order key is %s', earlier.id, replace(earlier.state, '_', ' '));
    -- Before the counts, which only a leader brings down.
    ELSIF NOT EXISTS (SELECT FROM forebay.leader) THEN
        RETURN 'leader: no enqueuer is leading';
    ELSIF (SELECT obstacle FROM forebay.streams WHERE queue = job.queue) IS NOT NULL THEN
        RETURN (SELECT 'delivery: ' || obstacle FROM forebay.streams WHERE queue = job.queue);
    END IF;

    SELECT count(*) AS jobs, count(*) FILTER (WHERE tenant = job.tenant) AS own, sum(payload_bytes) AS bytes INTO sent
    FROM forebay.in_flight_jobs WHERE queue = job.queue;
    FOR rule IN
        SELECT *, CASE tenant WHEN '' THEN 'queue' ELSE 'tenant' END AS scope FROM forebay.flow_overrides
        WHERE queue = job.queue AND (tenant = '' OR (job.tenant <> '' AND tenant IN ('*', job.tenant)))
          AND concurrency IS NOT NULL
        ORDER BY tenant = '*', tenant
    LOOP
        IF (CASE rule.scope WHEN 'queue' THEN sent.jobs ELSE sent.own END) >= rule.concurrency THEN
            RETURN format('limit: its %s is at its concurrency limit of %s', rule.scope, rule.concurrency);
        END IF;
        EXIT WHEN rule.scope = 'tenant';
    END LOOP;
    IF sent.jobs >= settings.window_jobs OR sent.bytes + octet_length(job.payload::text) > settings.window_bytes THEN
        RETURN format('window: its queue''s window is full, with %s jobs in flight', sent.jobs);
    END IF;
    SELECT * INTO rule FROM forebay.flow_overrides
    WHERE queue = job.queue AND (tenant = '' OR (job.tenant <> '' AND tenant IN ('*', job.tenant))) AND rate IS NOT NULL
    ORDER BY tenant = '', tenant = '*' LIMIT 1;
    IF FOUND THEN
        RETURN format('limit: its %s has a rate limit of %s in %s s', CASE rule.tenant WHEN '' THEN 'queue' ELSE 'tenant' END,
                      rule.rate, extract(epoch FROM rule.per)::float8);
    END IF;
    RETURN 'turn: it waits for a free worker, behind earlier jobs, higher priorities or other tenants';
END $$;
