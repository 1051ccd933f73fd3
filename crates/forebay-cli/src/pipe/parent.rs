//! Notices the application's death when the pipe does not show it, because a process that the
//! application forked still holds the pipe open.

use std::time::Duration;

use nix::errno::Errno;
use nix::sys::signal::kill;
use nix::unistd::{Pid, getppid};

/// Linux could send a signal instead, but it also does so when only the parent's thread ends.
const CHECK_EVERY: Duration = Duration::from_millis(200);

pub(super) struct Parent {
    at_start: Pid,
    /// The application, if that is not the parent: it used a wrapper, or it died very early.
    application: Option<Pid>,
}

impl Parent {
    pub(super) fn current() -> Self {
        Self { at_start: getppid(), application: None }
    }

    pub(super) fn also_watch(&mut self, application: Option<i32>) {
        self.application = application.map(Pid::from_raw).filter(|&id| id != self.at_start);
    }

    pub(super) async fn until_dead(&self) {
        let is_gone = |id: Pid| kill(id, None) == Err(Errno::ESRCH);
        // An orphan gets a new parent at once, whereas a zombie would still answer to its id.
        while getppid() == self.at_start && !self.application.is_some_and(is_gone) {
            tokio::time::sleep(CHECK_EVERY).await;
        }
    }
}
