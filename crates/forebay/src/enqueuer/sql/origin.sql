-- The last seq given out, and the name of this installation's history.
SELECT last_value AS last_seq, forebay.origin() FROM forebay.entry_seq
