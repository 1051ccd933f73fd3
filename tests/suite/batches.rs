//! Handlers that take many jobs at once.
