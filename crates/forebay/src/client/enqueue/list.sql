-- The first $1 jobs that this transaction has staged. describe.sql follows.
WITH job AS (
    SELECT *, '{}'::bigint[] AS depends_on
    FROM forebay.staged_jobs WHERE xid = txid_current_if_assigned() ORDER BY id LIMIT $1
)
