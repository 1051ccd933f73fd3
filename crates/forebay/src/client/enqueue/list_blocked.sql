-- The first $1 jobs of this transaction that wait for others of their workflow. describe.sql follows.
WITH job AS (
    SELECT blocked.*, ARRAY(SELECT dependency FROM forebay.workflow_dependencies WHERE dependent = id ORDER BY 1) AS depends_on
    FROM forebay.blocked_jobs AS blocked, txid_current_if_assigned() AS own,
         -- How long after this transaction the row's writer began. A savepoint has a later id of its own.
         LATERAL (SELECT (blocked.xmin::text::bigint - own) & 4294967295) AS writer (later)
    -- The only unfinished writers whose rows a transaction can see are itself and its savepoints.
    WHERE CASE WHEN later < 2147483648 THEN txid_status(own + later) = 'in progress' END
    ORDER BY id LIMIT $1
)
