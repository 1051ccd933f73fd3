//! Writes lines to the application. Sending never waits, so an application that has stopped reading
//! holds up neither leases nor timeouts. The slots and the limit on requests bound what piles up.

use std::io::Write;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::Mutex;
use tokio::io::AsyncWriteExt;
use tokio::net::unix::pipe::Sender;
use tokio::sync::{Notify, OwnedSemaphorePermit};
use tokio_util::sync::CancellationToken;

use super::outgoing::Message;

/// The capacity that a buffer keeps after large payloads have passed through it.
const KEPT_BYTES: usize = 1 << 20;

/// Set while a write is unfinished, when standard output may stand in the middle of a line.
static IS_WRITING: AtomicBool = AtomicBool::new(false);

#[derive(Default)]
pub(super) struct Output {
    waiting: Mutex<Batch>,
    filled: Notify,
    closed: CancellationToken,
}

#[derive(Default)]
struct Batch {
    lines: Vec<u8>,
    /// The permits of the requests that these lines answer.
    permits: Vec<OwnedSemaphorePermit>,
}

impl Output {
    pub(super) fn send(&self, message: &Message<'_>) {
        message.append_to(&mut self.waiting.lock().lines);
        self.filled.notify_one();
    }

    /// Sends a message, and holds `permit` until it is written.
    pub(super) fn send_holding(&self, message: &Message<'_>, permit: OwnedSemaphorePermit) {
        let mut waiting = self.waiting.lock();
        message.append_to(&mut waiting.lines);
        waiting.permits.push(permit);
        self.filled.notify_one();
    }

    /// Lets [`write_to`](Self::write_to) return once it has written what is waiting.
    pub(super) fn close(&self) {
        self.closed.cancel();
        self.filled.notify_one();
    }

    /// Waits until either side has closed the output.
    pub(super) async fn until_closed(&self) {
        self.closed.cancelled().await;
    }

    /// Writes all the lines that are waiting with one call, again and again.
    pub(super) async fn write_to(self: Arc<Self>, mut pipe: Sender) {
        let mut batch = Batch::default();
        loop {
            self.filled.notified().await;
            let is_last = self.closed.is_cancelled();
            std::mem::swap(&mut batch, &mut self.waiting.lock());
            IS_WRITING.store(true, Ordering::Relaxed);
            let written = pipe.write_all(&batch.lines).await;
            IS_WRITING.store(false, Ordering::Relaxed);
            if is_last || written.is_err() {
                return self.closed.cancel();
            }
            batch.lines.clear();
            batch.lines.shrink_to(KEPT_BYTES);
            batch.permits.clear();
        }
    }
}

/// Tells the application why this process fails. The error is logged too, so it does not matter if
/// the pipe is closed or full.
pub(crate) fn report_error(error: &anyhow::Error) {
    if !IS_WRITING.load(Ordering::Relaxed) {
        let mut line = Vec::new();
        Message::Error(error.into()).append_to(&mut line);
        let _ = std::io::stdout().write_all(&line);
    }
}
