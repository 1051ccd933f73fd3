//! Runs futures side by side, each on a thread of its own, because starting a server blocks.

use anyhow::{Result, anyhow};
use tokio::runtime::Handle;

/// The results come in the order of the items. A panic in the harness becomes an error.
pub(crate) fn each<I: Send, T: Send>(
    items: impl IntoIterator<Item = I>,
    work: impl AsyncFn(I) -> Result<T> + Sync,
) -> Vec<Result<T>> {
    let (runtime, work) = (&Handle::current(), &work);
    std::thread::scope(|scope| {
        let spawn = |item| scope.spawn(move || runtime.block_on(work(item)));
        let threads: Vec<_> = items.into_iter().map(spawn).collect();
        let joined = threads.into_iter().map(|thread| thread.join());
        joined
            .map(|result| result.unwrap_or_else(|_| Err(anyhow!("a panic, shown above"))))
            .collect()
    })
}
