//! Waiting for something to become true.

use std::time::Duration;

use tokio::time::{sleep, timeout};

/// How long any wait may take. It is only met when a test fails, so it can allow for a busy machine.
pub const DEADLINE: Duration = Duration::from_secs(60);

const LONGEST_PAUSE: Duration = Duration::from_millis(50);

/// What a check returns: `bool`, or `Option<T>` to hand back what it found.
pub trait Check {
    /// What a check that passed has found.
    type Found;

    /// `None` means not yet.
    fn found(self) -> Option<Self::Found>;
}

impl Check for bool {
    type Found = ();

    fn found(self) -> Option<()> {
        self.then_some(())
    }
}

impl<T> Check for Option<T> {
    type Found = T;

    fn found(self) -> Option<T> {
        self
    }
}

/// Repeats `check` until it passes. Panics at the [`DEADLINE`], naming `what` it waited for.
pub async fn eventually<C: Check>(what: &str, mut check: impl AsyncFnMut() -> C) -> C::Found {
    in_time(what, async {
        let mut pause = Duration::from_millis(1);
        loop {
            if let Some(found) = check().await.found() {
                return found;
            }
            sleep(pause).await;
            pause = LONGEST_PAUSE.min(pause * 2);
        }
    })
    .await
}

/// Awaits `future`. Panics at the [`DEADLINE`], naming `what` it waited for.
pub async fn in_time<T>(what: &str, future: impl Future<Output = T>) -> T {
    timeout(DEADLINE, future).await.unwrap_or_else(|_| panic!("waited {DEADLINE:?} for {what}"))
}
