-- Calls a function on those of the locked jobs, with the ids :1 or the seqs :2, that still pass the filter.
-- OFFSET keeps the filter from choosing the index.
WITH locked AS (
    SELECT array_agg(id) AS ids, array_remove(array_agg(seq), NULL) AS seqs
    FROM (SELECT * FROM forebay.jobs_at(:1, :2) OFFSET 0) AS job WHERE :filter
)
SELECT id, outcome, to_jsonb(changed) ->> 'reason' FROM locked, :call AS changed ORDER BY id
