//! Reads the application's lines.

use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader};
use tokio::net::unix::pipe::Receiver;

use super::incoming::{Hello, Message, ProtocolError};

/// It has room for the largest output, 1 MiB, even if every character of that is escaped.
const LINE_BYTES: usize = 8 << 20;
/// As much as a pipe holds, so that one read takes every outcome that is waiting.
const BUFFER_BYTES: usize = 64 << 10;

pub(super) struct Input {
    pipe: BufReader<Receiver>,
    line: Vec<u8>,
    lines_read: u64,
}

impl Input {
    pub(super) fn new(pipe: Receiver) -> Self {
        Self { pipe: BufReader::with_capacity(BUFFER_BYTES, pipe), line: Vec::new(), lines_read: 0 }
    }

    /// Reads the first line. Returns `None` if the pipe is closed.
    pub(super) async fn hello(&mut self) -> Result<Option<Hello>, ProtocolError> {
        self.read(Hello::parse).await
    }

    /// Reads any later line. Returns `None` if the pipe is closed.
    pub(super) async fn next(&mut self) -> Result<Option<Message>, ProtocolError> {
        self.read(Message::parse).await
    }

    async fn read<T>(
        &mut self,
        parse: fn(&[u8]) -> Result<T, String>,
    ) -> Result<Option<T>, ProtocolError> {
        self.line.clear();
        self.line.shrink_to(BUFFER_BYTES);
        self.lines_read += 1;
        let mut limited = (&mut self.pipe).take(LINE_BYTES as u64 + 1);
        // A socket fails if the application dies with lines unread, which is the same as closing.
        let _ = limited.read_until(b'\n', &mut self.line).await;
        let parsed = match self.line.strip_suffix(b"\n") {
            Some(line) => parse(line),
            None if self.line.len() > LINE_BYTES => Err("it is longer than 8 MiB".into()),
            // The application may have died in the middle of a line.
            None => return Ok(None),
        };
        let number = self.lines_read;
        parsed.map(Some).map_err(|why| ProtocolError(format!("line {number} is wrong: {why}")))
    }
}
