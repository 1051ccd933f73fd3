//! Running, moving and purging jobs, and deleting queues.
