-- Keeps a call that reads or changes one setting from paying for all the others.

-- A session keeps its plans. One that was made while a table was small would go on reading all of it.
DO $$
DECLARE
    name text;
BEGIN
    FOREACH name IN ARRAY '{change_rule,set_queue,set_kind,set_sidekiq_options,subscribe,unsubscribe,warn_if_unknown,
                            ack_fault,is_sidekiq_queue,allowed_attempts,pause_schedule,resume_schedule}'::text[] LOOP
        EXECUTE 'ALTER FUNCTION forebay.' || name || ' SET enable_seqscan = off SET jit = off';
    END LOOP;
END $$;

-- A transaction steps over each version of a row that it has replaced, so a repeated setting writes none.
CREATE TRIGGER unchanged BEFORE UPDATE ON forebay.queue_overrides FOR EACH ROW EXECUTE FUNCTION suppress_redundant_updates_trigger();
CREATE TRIGGER unchanged BEFORE UPDATE ON forebay.kind_options FOR EACH ROW EXECUTE FUNCTION suppress_redundant_updates_trigger();

-- `tracked_jobs` asks whether there is any such kind.
CREATE INDEX kind_options_tracked ON forebay.kind_options (kind) WHERE options ? 'track_for';
