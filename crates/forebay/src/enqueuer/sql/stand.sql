-- Tries for the leader's lock. NULL on a read-only server, where it could be won but not used.
SELECT CASE WHEN current_setting('transaction_read_only') = 'off'
            THEN pg_try_advisory_lock(hashtextextended('forebay.leader', 0)) END
