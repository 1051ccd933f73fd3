-- Why a job waits.

-- Internal: what a blocked job waits for. A dependency that has failed is named before any other.
CREATE FUNCTION forebay.why_blocked(job_id bigint, options jsonb) RETURNS text LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN coalesce(
        CASE WHEN options ? 'callback' THEN (
            SELECT format('workflow: it is the %s callback of workflow %s, which is %s', options ->> 'callback', id,
                          CASE WHEN own.open THEN 'open' ELSE state END)
            FROM forebay.workflows AS own WHERE id = (options -> 'workflow')::bigint) END,
        (SELECT (SELECT format('dependency: job %s (%s) is %s', id, kind, replace(state, '_', ' '))
                 FROM forebay.workflow_rows WHERE id = unmet.id)
         FROM (SELECT member.id FROM forebay.workflow_dependencies,
                   LATERAL (SELECT id, state FROM forebay.workflow_members WHERE id = dependency OFFSET 0) AS member
               WHERE dependent = job_id AND (state = 'pending' OR (state <> 'completed' AND NOT options ? 'even_if_failed'))
               ORDER BY state = 'pending', state = 'stuck', member.id LIMIT 1) AS unmet),
        CASE WHEN NOT EXISTS (SELECT FROM forebay.leader) THEN 'leader: no enqueuer is leading' END,
        'turn: its dependencies have ended, and the enqueuer is about to stage it');
END $$;

-- Why a waiting job has not been sent to a worker, in words. NULL for any other job.
CREATE OR REPLACE FUNCTION forebay.why_waiting(job_id bigint) RETURNS text LANGUAGE plpgsql STABLE SET jit = off AS $$
DECLARE
    job forebay.job_rows;
    settings forebay.queues;
    earlier record;
    sent record;
    rule record;
BEGIN
    SELECT * INTO job FROM forebay.job_rows WHERE id = job_id AND state IN ('staged', 'scheduled', 'blocked');
    IF NOT FOUND THEN
        RETURN NULL;
    ELSIF job.state = 'blocked' THEN
        RETURN forebay.why_blocked(job.id, job.options);
    ELSIF forebay.parked_for(job.run_at, job.errors) IS NOT NULL THEN
        RETURN 'option: ' || (job.errors -> -1 ->> 'error');
    ELSIF job.run_at > statement_timestamp() THEN
        RETURN format('time: its %s is due at %s', CASE WHEN job.attempt = 0 THEN 'first attempt' ELSE 'retry' END,
                      forebay.time_text(job.run_at));
    ELSIF job.state = 'scheduled' AND forebay.is_suspect(job.errors) AND EXISTS (SELECT FROM forebay.leader) THEN
        RETURN 'suspect: it may have killed a worker, so it waits until other such jobs have ended';
    END IF;
    SELECT * INTO rule FROM forebay.flow_overrides
    WHERE queue = job.queue AND tenant IN ('', job.tenant) AND (paused OR paused_until > statement_timestamp())
    ORDER BY paused DESC, CASE WHEN NOT paused THEN paused_until END DESC, tenant LIMIT 1;
    IF FOUND THEN
        RETURN format('pause: its %s is paused%s', CASE rule.tenant WHEN '' THEN 'queue' ELSE 'tenant' END,
                      CASE WHEN NOT rule.paused THEN ' until ' || forebay.time_text(rule.paused_until) END);
    END IF;

    SELECT * INTO settings FROM forebay.queues WHERE queue = job.queue;
    SELECT id, state INTO earlier FROM forebay.job_rows
    WHERE queue = job.queue AND order_key = job.order_key AND (id < job.id OR state = 'in_flight')
      AND state <> 'blocked' AND (state <> 'dead' OR settings.dead_blocks_key)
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
    IF sent.jobs >= settings.window_jobs
        OR sent.bytes + octet_length(forebay.payload_of(job.payload, job.options)::text) > settings.window_bytes
    THEN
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
