//! Watching clients' bytes for a pattern.

use std::sync::Mutex;

use tokio::sync::oneshot;

/// On which side of the server's getting the pattern the links are reset.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum When {
    /// The server never gets it.
    Before,
    /// The server gets it, and the client never gets the reply. The reset comes when the server
    /// next sends anything on that link, or after a few seconds if it does not.
    After,
}

#[derive(Debug, Clone, Copy)]
pub(super) enum Fault {
    Cut(When),
    /// The link that sent the pattern swallows it, and all that follows.
    Silence,
}

#[derive(Debug, Default)]
pub(super) struct Trigger(Mutex<Option<Armed>>);

#[derive(Debug)]
pub(super) struct Armed {
    pattern: Vec<u8>,
    pub(super) fault: Fault,
    pub(super) fired: oneshot::Sender<()>,
}

impl Trigger {
    pub(super) fn arm(&self, pattern: &[u8], fault: Fault) -> oneshot::Receiver<()> {
        assert!(!pattern.is_empty(), "the pattern is empty");
        let (fired, receiver) = oneshot::channel();
        let earlier =
            self.0.lock().unwrap().replace(Armed { pattern: pattern.into(), fault, fired });
        assert!(earlier.is_none(), "the proxy's last trigger has not fired yet");
        receiver
    }

    /// Disarms and returns the trigger if `bytes` complete its pattern. `recent` is the link's
    /// memory of its last bytes, since a pattern can span two reads.
    pub(super) fn take_if_seen(&self, recent: &mut Vec<u8>, bytes: &[u8]) -> Option<Armed> {
        let mut armed = self.0.lock().unwrap();
        let Some(Armed { pattern, .. }) = &*armed else {
            recent.clear();
            return None;
        };
        recent.extend_from_slice(bytes);
        if recent.windows(pattern.len()).any(|window| window == pattern) {
            return armed.take();
        }
        recent.drain(..recent.len().saturating_sub(pattern.len() - 1));
        None
    }
}
