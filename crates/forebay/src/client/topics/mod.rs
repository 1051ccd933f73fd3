//! Publishes events, and manages the subscriptions that turn them into jobs.
