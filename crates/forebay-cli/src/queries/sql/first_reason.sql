-- Why the first staged job of the queue $1 waits, or NULL if it has none.
SELECT forebay.why_waiting((SELECT id FROM forebay.staged_jobs WHERE queue = $1 ORDER BY priority, tenant, xid, id LIMIT 1))
