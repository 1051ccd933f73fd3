//! Plays a mail server with two common faults. It sends nothing.

use std::fmt;
use std::sync::atomic::{AtomicBool, Ordering};

#[derive(Default)]
pub(crate) struct Mailer {
    was_busy: AtomicBool,
}

#[derive(Debug)]
pub(crate) enum Bounce {
    Busy,
    NoSuchDomain,
}

impl Mailer {
    pub(crate) fn send(&self, to: &str) -> Result<(), Bounce> {
        if to.ends_with(".invalid") {
            Err(Bounce::NoSuchDomain)
        } else if to.starts_with("busy@") && !self.was_busy.swap(true, Ordering::Relaxed) {
            Err(Bounce::Busy)
        } else {
            Ok(())
        }
    }
}

impl fmt::Display for Bounce {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Busy => "the mailbox is busy",
            Self::NoSuchDomain => "there is no such domain",
        })
    }
}

impl std::error::Error for Bounce {}
