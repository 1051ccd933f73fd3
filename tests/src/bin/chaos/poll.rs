//! Waiting for things that give no notice.

use std::time::Duration;

use tokio::time::{Instant, sleep};

/// How long to wait for something that must happen.
pub(crate) const LIMIT: Duration = forebay_tests::wait::DEADLINE;
const EVERY: Duration = Duration::from_millis(5);

/// Pauses between two looks, and says whether there is time for another.
pub(crate) async fn again(deadline: Instant) -> bool {
    // Asked first, so that a starved poller still gets a last look.
    let in_time = Instant::now() < deadline;
    sleep(EVERY).await;
    in_time
}

pub(crate) fn deadline() -> Instant {
    Instant::now() + LIMIT
}
