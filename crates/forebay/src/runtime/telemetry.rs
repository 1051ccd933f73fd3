//! Tells the recorder what each metric means, and starts at zero the counters that alerts watch.
//!
//! Prometheus sees no increase in a counter that it first finds at 1.

use std::sync::Arc;

use metrics::Unit::{self, Count, Seconds};
use metrics::{counter, describe_counter, describe_gauge, describe_histogram};

const GAUGES: &[(&str, Unit, &str)] = &[
    ("forebay_jobs", Count, "Jobs in Postgres, by state."),
    ("forebay_oldest_ready_job_age_seconds", Seconds, "How long the oldest ready job has waited."),
    ("forebay_oldest_snapshot_age_seconds", Seconds, "How long vacuum has been held back."),
    ("forebay_undelivered_jobs", Count, "Jobs in flight that no worker has taken."),
    ("forebay_running_jobs", Count, "Jobs that workers hold."),
    ("forebay_window_used_ratio", Count, "The share of the queue's window that is in use."),
    ("forebay_workers", Count, "Workers that were lately seen on the queue."),
    ("forebay_queue_paused", Count, "1 if the whole queue is paused."),
    ("forebay_paused_tenants", Count, "Tenants of the queue that are paused."),
    ("forebay_queue_blocked", Count, "1 if this cause keeps the queue's jobs from being sent."),
    ("forebay_running_workflows", Count, "Workflows that have not ended."),
    ("forebay_open_workflows", Count, "Workflows that wait to be closed."),
    ("forebay_failed_workflows", Count, "Failed workflows that still have dead members."),
    (
        "forebay_oldest_running_workflow_age_seconds",
        Seconds,
        "How long the oldest has been running.",
    ),
    ("forebay_enqueuer_leader", Count, "1 on the enqueuer that leads."),
    ("forebay_enqueuer_last_progress_timestamp_seconds", Seconds, "Its last turn as the leader."),
    ("forebay_worker_slots", Count, "Jobs that this process may run at once."),
    ("forebay_worker_busy_slots", Count, "Jobs that this process is running."),
    ("forebay_worker_start_timestamp_seconds", Seconds, "When its first worker started."),
];

const COUNTERS: &[(&str, &str)] = &[
    ("forebay_completed_jobs_total", "Jobs that completed while this enqueuer led."),
    ("forebay_ended_workflows_total", "Workflows that ended while this enqueuer led, by state."),
    ("forebay_resends_total", "Streams rebuilt from Postgres."),
    ("forebay_attempts_total", "Attempts that ended in this process, by outcome."),
    ("forebay_reclaimed_jobs_total", "Attempts taken back because their lease expired."),
    ("forebay_errors_total", "Calls to a server that failed."),
];

const HISTOGRAMS: &[(&str, Unit, &str)] = &[
    ("forebay_enqueuer_batch_jobs", Count, "Jobs in one move into flight."),
    ("forebay_enqueuer_batch_duration_seconds", Seconds, "How long one move into flight took."),
    ("forebay_enqueuer_delay_seconds", Seconds, "From a job's due time to its move into flight."),
    ("forebay_job_wait_seconds", Seconds, "From a job's due time until a worker took it."),
    ("forebay_job_run_seconds", Seconds, "How long an attempt ran."),
];

/// For the start of an enqueuer or worker. Safe to repeat.
pub(crate) fn metrics() {
    GAUGES.iter().for_each(|&(name, unit, help)| describe_gauge!(name, unit, help));
    COUNTERS.iter().for_each(|&(name, help)| describe_counter!(name, Count, help));
    HISTOGRAMS.iter().for_each(|&(name, unit, help)| describe_histogram!(name, unit, help));
    for server in ["postgres", "redis"] {
        counter!("forebay_errors_total", "server" => server).increment(0);
    }
}

/// For when an enqueuer or worker learns of a queue.
pub(crate) fn start_counting(queue: &Arc<str>) {
    counter!("forebay_reclaimed_jobs_total", "queue" => queue.clone()).increment(0);
}
