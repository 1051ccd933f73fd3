//! Enqueuing and completing through drivers other than sqlx.
