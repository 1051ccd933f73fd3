//! History, counts by minute, and the retention of dead jobs.
