-- The last seq given out, and a name for this server's history: its system id and its timeline.
SELECT (SELECT last_value FROM forebay.entry_seq) AS last_seq,
       (SELECT system_identifier FROM pg_control_system())
           || '/' || left(pg_walfile_name(pg_current_wal_insert_lsn()), 8) AS origin
