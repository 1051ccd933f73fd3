-- `take_leases`, with the columns in the order that `Fields::from_row` reads, and then the epoch.
SELECT seq, id, kind, attempt, max_attempts, payload, headers, options, kind_timeout, enqueued_at, run_at, priority,
       tenant, order_key, epoch
FROM forebay.take_leases($1, $2, $3, $4)
