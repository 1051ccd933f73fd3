//! One connection through the proxy.

use std::net::Ipv4Addr;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::net::tcp::{ReadHalf, WriteHalf};
use tokio::sync::{Notify, oneshot};

use super::trigger::{Armed, Fault};
use super::{Mode, Network, Shared, When};

/// How long [`When::After`] waits for a reply, which a blocking command may never send.
const REPLY_LIMIT: Duration = Duration::from_secs(5);

pub(super) struct Link {
    shared: Arc<Shared>,
    /// The network when the client connected.
    born: Network,
    /// Set once this link has sent the trigger's pattern.
    tripped: Mutex<Option<oneshot::Sender<()>>>,
    awaiting_reply: Notify,
}

/// Both ends of the link must be reset.
struct Broken;

#[derive(PartialEq)]
enum Fate {
    Pass,
    Swallow,
}

#[derive(Clone, Copy, PartialEq)]
enum Sender {
    Client,
    Server,
}

impl Link {
    pub(super) fn new(shared: Arc<Shared>) -> Self {
        let born = *shared.network.borrow();
        Self { shared, born, tripped: Mutex::new(None), awaiting_reply: Notify::new() }
    }

    pub(super) async fn run(self, mut client: TcpStream) {
        let mut server = None;
        let mut network = self.shared.network.subscribe();
        let result = tokio::select! {
            result = self.relay(&mut client, &mut server) => result,
            _ = network.wait_for(|now| self.is_reset(now)) => Err(Broken),
            () = self.reply_overdue() => Err(Broken),
        };
        if result.is_err() {
            // With no time to linger, closing sends RST.
            for socket in server.iter().chain([&client]) {
                let _ = socket.set_zero_linger();
            }
        }
        if let Some(fired) = self.tripped.lock().unwrap().take() {
            // The others go first, or the client's new link could be reset with them.
            self.shared.reset();
            drop((client, server));
            let _ = fired.send(());
        }
    }

    async fn relay(
        &self,
        client: &mut TcpStream,
        server: &mut Option<TcpStream>,
    ) -> Result<(), Broken> {
        if self.fate().await? == Fate::Swallow {
            let _ = tokio::io::copy(client, &mut tokio::io::sink()).await;
            return Ok(());
        }
        let target = (Ipv4Addr::LOCALHOST, self.shared.network.borrow().target);
        let server = server.insert(TcpStream::connect(target).await.map_err(|_| Broken)?);
        client.set_nodelay(true).and(server.set_nodelay(true)).map_err(|_| Broken)?;
        let (from_client, to_client) = client.split();
        let (from_server, to_server) = server.split();
        tokio::try_join!(
            self.pump(Sender::Client, from_client, to_server),
            self.pump(Sender::Server, from_server, to_client),
        )?;
        Ok(())
    }

    /// Carries one direction until its sender closes.
    async fn pump(
        &self,
        sender: Sender,
        mut from: ReadHalf<'_>,
        mut to: WriteHalf<'_>,
    ) -> Result<(), Broken> {
        let mut buffer = vec![0; 64 * 1024];
        let mut recent = Vec::new();
        loop {
            let read = from.read(&mut buffer).await;
            // Asked after the read, so a fault catches whatever was sent after it began.
            if self.fate().await? == Fate::Swallow {
                match read {
                    Ok(1..) => continue,
                    _ => return Ok(()),
                }
            }
            let bytes = &buffer[..read.map_err(|_| Broken)?];
            match sender {
                Sender::Client => match self.shared.trigger.take_if_seen(&mut recent, bytes) {
                    Some(Armed { fault: Fault::Cut(when), fired, .. }) => self.trip(when, fired)?,
                    Some(Armed { fault: Fault::Silence, fired, .. }) => {
                        let _ = tokio::io::copy(&mut from, &mut tokio::io::sink()).await;
                        let _ = fired.send(());
                        return Err(Broken);
                    }
                    None => {}
                },
                Sender::Server if self.tripped.lock().unwrap().is_some() => return Err(Broken),
                Sender::Server => {}
            }
            // If the receiver has gone, the other direction reports it, after its last words.
            if bytes.is_empty() {
                let _ = to.shutdown().await;
                return Ok(());
            }
            let speed = self.shared.network.borrow().bytes_per_second;
            if let Some(speed) = speed {
                tokio::time::sleep(Duration::from_secs(bytes.len() as u64) / speed).await;
            }
            let _ = to.write_all(bytes).await;
        }
    }

    /// What becomes of something in transit now. Waits out a stall.
    async fn fate(&self) -> Result<Fate, Broken> {
        let mut network = self.shared.network.subscribe();
        let decided = network.wait_for(|now| now.mode != Mode::Stalled || self.is_silenced(now));
        let now = *decided.await.map_err(|_| Broken)?;
        if self.is_reset(&now) {
            return Err(Broken);
        }
        Ok(if self.is_silenced(&now) { Fate::Swallow } else { Fate::Pass })
    }

    fn is_reset(&self, now: &Network) -> bool {
        self.born.mode == Mode::Cut || now.resets != self.born.resets
    }

    fn is_silenced(&self, now: &Network) -> bool {
        self.born.mode == Mode::Silent || now.silences != self.born.silences
    }

    fn trip(&self, when: When, fired: oneshot::Sender<()>) -> Result<(), Broken> {
        *self.tripped.lock().unwrap() = Some(fired);
        match when {
            When::Before => Err(Broken),
            When::After => {
                self.awaiting_reply.notify_one();
                Ok(())
            }
        }
    }

    async fn reply_overdue(&self) {
        self.awaiting_reply.notified().await;
        tokio::time::sleep(REPLY_LIMIT).await;
    }
}
