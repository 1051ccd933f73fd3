-- Counts the cancelled and moved jobs in flight that the leader has neither taken back nor found running.
SELECT count(*) FROM forebay.in_flight_jobs AS job
WHERE recall_at = '-infinity' AND CASE WHEN cancelled
    THEN (SELECT answer FROM forebay.cancellations WHERE id = job.id) = 'requested' ELSE move_to IS NOT NULL END
