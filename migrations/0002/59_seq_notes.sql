-- Finding a job in flight by its id.
--
-- An index on the id would slow every job down. So the callers who need one build it: each notes the
-- jobs that were sent since the last note, and the next caller reads those notes in place of the table.
--
-- Only the leader adds jobs in flight, and each of its commits has higher seqs than the last. So every job
-- up to the highest `last_seq` is in a note, as long as a note stays until all of its jobs have left.

-- Unlogged, so that no note reaches a replica or outlives a crash, after which seqs may be given out again.
CREATE UNLOGGED TABLE forebay.seq_notes (
    -- The ids divided by 64. Two callers may note the same jobs, so that neither waits for the other.
    block bigint NOT NULL,
    last_seq bigint NOT NULL,
    review_at timestamptz NOT NULL DEFAULT clock_timestamp() + '1 minute',
    ids bigint[] NOT NULL,
    seqs bigint[] NOT NULL
);
CREATE INDEX seq_notes_by_block ON forebay.seq_notes (block);
CREATE INDEX seq_notes_last ON forebay.seq_notes (last_seq);
CREATE INDEX seq_notes_review ON forebay.seq_notes (review_at);
-- A publication of all tables would refuse deletes without this, if the table were ever made logged.
ALTER TABLE forebay.seq_notes REPLICA IDENTITY FULL;

-- `separate_twins` gives jobs new ids, under which no note has them.
CREATE FUNCTION forebay.forget_seq_notes() RETURNS trigger LANGUAGE plpgsql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    DELETE FROM forebay.seq_notes WHERE true;
    RETURN NULL;
END $$;
CREATE TRIGGER forget_seq_notes AFTER UPDATE OF id ON forebay.in_flight_jobs EXECUTE FUNCTION forebay.forget_seq_notes();

-- Internal: notes the jobs in flight that have no note, unless they are so few that reading them costs little.
CREATE FUNCTION forebay.note_seqs() RETURNS void LANGUAGE plpgsql SECURITY DEFINER
SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off
SET plan_cache_mode = force_generic_plan
AS $$
DECLARE
    noted_to bigint := coalesce((SELECT last_seq FROM forebay.seq_notes ORDER BY last_seq DESC LIMIT 1), 0);
BEGIN
    -- Two serializable transactions that both read and write notes could not both commit.
    IF current_setting('transaction_isolation') <> 'serializable'
       AND EXISTS (SELECT FROM forebay.in_flight_jobs WHERE seq > noted_to OFFSET 200) THEN
        INSERT INTO forebay.seq_notes (block, last_seq, ids, seqs)
        SELECT id >> 6, max(seq), array_agg(id), array_agg(seq) FROM forebay.in_flight_jobs WHERE seq > noted_to GROUP BY id >> 6;
    END IF;
END $$;

-- Internal: the seqs that these jobs have in flight.
CREATE FUNCTION forebay.find_seqs(wanted bigint[]) RETURNS bigint[] LANGUAGE plpgsql STABLE SECURITY DEFINER
SET search_path = pg_catalog, pg_temp SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off
SET plan_cache_mode = force_generic_plan
AS $$
BEGIN
    wanted := ARRAY(SELECT id FROM unnest(wanted) AS id ORDER BY id);
    RETURN ARRAY(
        SELECT seq FROM (
            SELECT unnest(ids), unnest(seqs) FROM forebay.seq_notes WHERE block = ANY (ARRAY(SELECT unnest(wanted) >> 6))
            UNION ALL
            SELECT id, seq FROM forebay.in_flight_jobs
            WHERE seq > coalesce((SELECT last_seq FROM forebay.seq_notes ORDER BY last_seq DESC LIMIT 1), 0)
        ) AS job (id, seq)
        -- This is a binary search, where ANY would compare each row with each id.
        WHERE CASE WHEN wanted[width_bucket(id, wanted)] = id + 0
            -- A note is only a hint, so the row itself must confirm it.
            THEN (SELECT sent.id FROM forebay.in_flight_jobs AS sent WHERE sent.seq = job.seq) = id END);
END $$;

-- Internal: reviews up to `most` notes, and deletes those whose jobs have all left flight. Returns
-- whether there may be more. It relies on the planner settings of `prune`.
CREATE FUNCTION forebay.prune_seq_notes(most integer) RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    due tid[] := ARRAY(SELECT ctid FROM forebay.seq_notes WHERE review_at <= now() ORDER BY review_at LIMIT most);
BEGIN
    IF cardinality(due) > 0 THEN
        DELETE FROM forebay.seq_notes AS note
        WHERE ctid = ANY (due) AND (SELECT true FROM forebay.in_flight_jobs WHERE seq = ANY (note.seqs) LIMIT 1) IS NULL;
        UPDATE forebay.seq_notes SET review_at = now() + '1 hour' WHERE ctid = ANY (due);
    END IF;
    RETURN cardinality(due) = most;
END $$;
