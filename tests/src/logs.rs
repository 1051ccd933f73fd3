//! The warnings that the product logs during one test.

use std::io::{self, Write};
use std::sync::{Arc, Mutex};

use tracing::subscriber::DefaultGuard;

use crate::wait::eventually;

/// Hears this thread until dropped. On the default test runtime, that is every task.
pub struct Warnings {
    text: Text,
    _guard: DefaultGuard,
}

#[derive(Clone, Default)]
struct Text(Arc<Mutex<String>>);

impl Warnings {
    /// Starts to listen.
    pub fn capture() -> Self {
        let text = Text::default();
        let writer = text.clone();
        let logger = tracing_subscriber::fmt().with_env_filter("forebay=warn").with_ansi(false);
        let logger = logger.with_writer(move || writer.clone()).finish();
        Self { text, _guard: tracing::subscriber::set_default(logger) }
    }

    /// Every line so far.
    pub fn lines(&self) -> Vec<String> {
        self.text.0.lock().expect("no panic").lines().map(Into::into).collect()
    }

    /// Waits for a line that contains `text`.
    pub async fn line(&self, text: &str) -> String {
        let find = async || self.lines().into_iter().find(|line| line.contains(text));
        eventually(&format!("a warning with {text:?}"), find).await
    }
}

impl Write for Text {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let line = String::from_utf8_lossy(bytes);
        // For a failing test's output.
        print!("{line}");
        self.0.lock().expect("no panic").push_str(&line);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
