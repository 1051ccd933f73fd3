-- Why one of the first staged jobs of the queue $1 waits, or NULL if it has none. A paused tenant's
-- comes last, since its reason would hide the others'.
SELECT forebay.why_waiting((
    SELECT id FROM (
        SELECT id, priority, tenant, xid FROM forebay.staged_jobs WHERE queue = $1 ORDER BY priority, tenant, xid, id LIMIT 1000
    ) AS first
    ORDER BY tenant IN (SELECT tenant FROM forebay.flow_overrides WHERE queue = $1 AND (paused OR paused_until > now())), priority, tenant, xid, id LIMIT 1))
