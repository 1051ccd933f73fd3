//! Logs, on standard error.

use std::io::{self, IsTerminal};

use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt::format::debug_fn;
use tracing_subscriber::prelude::*;

use crate::output::escape;

pub(crate) fn install(level: LevelFilter) {
    let colour = io::stderr().is_terminal()
        && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty());
    // A job's error is someone else's text.
    let fields = debug_fn(|line, field, value| {
        let value = escape(&format!("{value:?}"));
        match field.name() {
            "message" => write!(line, "{value}"),
            name => write!(line, "{name}={value}"),
        }
    });
    let lines = tracing_subscriber::fmt::layer()
        .fmt_fields(fields.delimited(" "))
        .with_target(false)
        .with_ansi(colour)
        .with_writer(io::stderr)
        // Or it would report a closed stderr on stderr, and panic.
        .log_internal_errors(false);
    // Only our own, at any level: those of fred and sqlx can hold payloads and passwords.
    let ours = Targets::new().with_target("forebay", level);
    tracing_subscriber::registry().with(lines).with(ours).init();
}
