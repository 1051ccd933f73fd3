//! A job's whole life: exactly-once effects, uniqueness, cancel, tracking, deadlines and cron.
