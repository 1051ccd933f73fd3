//! A loopback TCP proxy that plays a faulty network.

mod link;
mod trigger;

use std::net::Ipv4Addr;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use tokio::net::TcpListener;
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio_util::task::AbortOnDropHandle;

use crate::wait::in_time;
use link::Link;
pub use trigger::When;
use trigger::{Fault, Trigger};

/// Passes connections on to a port of 127.0.0.1. A fault applies to every byte sent after the call
/// that causes it. Dropping closes all links.
#[derive(Debug)]
pub struct Proxy {
    port: u16,
    shared: Arc<Shared>,
    _listener: AbortOnDropHandle<()>,
}

#[derive(Debug)]
struct Shared {
    network: watch::Sender<Network>,
    trigger: Trigger,
    connections: AtomicUsize,
}

/// Resets and silences are counted, so a link notices one even if `heal` follows at once.
#[derive(Debug, Clone, Copy)]
struct Network {
    target: u16,
    mode: Mode,
    resets: u64,
    silences: u64,
    bytes_per_second: Option<u32>,
}

#[derive(Debug, Clone, Copy, PartialEq)]
enum Mode {
    Open,
    Cut,
    Stalled,
    Silent,
}

impl Proxy {
    /// Listens on a free port, in front of `target`.
    pub async fn start(target: u16) -> Self {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.expect("bind the proxy");
        let port = listener.local_addr().expect("read the proxy's address").port();
        let shared = Arc::new(Shared {
            network: watch::Sender::new(Network {
                target,
                mode: Mode::Open,
                resets: 0,
                silences: 0,
                bytes_per_second: None,
            }),
            trigger: Trigger::default(),
            connections: AtomicUsize::new(0),
        });
        let task = tokio::spawn(accept(listener, shared.clone()));
        Self { port, shared, _listener: AbortOnDropHandle::new(task) }
    }

    /// The port for clients to connect to.
    pub fn port(&self) -> u16 {
        self.port
    }

    /// How many connections clients have made, including those turned away.
    pub fn connections(&self) -> usize {
        self.shared.connections.load(Ordering::SeqCst)
    }

    /// Resets all links, and until [`heal`](Self::heal) resets new ones as they arrive.
    pub fn cut(&self) {
        self.shared.network.send_modify(|network| {
            network.mode = Mode::Cut;
            network.resets += 1;
        });
    }

    /// Resets the links that exist now.
    pub fn reset(&self) {
        self.shared.reset();
    }

    /// Holds bytes and closes in both directions, and delivers them after [`heal`](Self::heal).
    pub fn stall(&self) {
        self.shared.network.send_modify(|network| network.mode = Mode::Stalled);
    }

    /// Makes all links, and any opened before [`heal`](Self::heal), swallow bytes and closes for
    /// good, as when a firewall forgets them. Only a reset or a cut tells their ends.
    pub fn silence(&self) {
        self.shared.network.send_modify(|network| {
            network.mode = Mode::Silent;
            network.silences += 1;
        });
    }

    /// Lets new links through, and stalled ones go on.
    pub fn heal(&self) {
        self.shared.network.send_modify(|network| network.mode = Mode::Open);
    }

    /// Slows each direction of every link to this speed, or with `None` lets them go at full speed.
    pub fn throttle(&self, bytes_per_second: Option<u32>) {
        self.shared.network.send_modify(|network| network.bytes_per_second = bytes_per_second);
    }

    /// Sends new links to another port. Existing ones stay as they are.
    pub fn retarget(&self, port: u16) {
        self.shared.network.send_modify(|network| network.target = port);
    }

    /// Resets all links, once, when a client next sends `pattern`. New links get through.
    ///
    /// The trigger is armed by this call; awaiting the result waits until it has fired. Clients
    /// send a prepared statement's or a script's text only once, so match what every call carries.
    pub fn cut_at(&self, pattern: &[u8], when: When) -> impl Future<Output = ()> + Send + use<> {
        let what = format!("a client to send \"{}\"", pattern.escape_ascii());
        let fired = self.shared.trigger.arm(pattern, Fault::Cut(when));
        async move { in_time(&what, fired).await.expect("the proxy outlives its trigger") }
    }

    /// Silences the one link on which a client next sends `pattern`. The result is ready once the
    /// client has given that link up.
    pub fn silence_at(&self, pattern: &[u8]) -> impl Future<Output = ()> + Send + use<> {
        let fired = self.shared.trigger.arm(pattern, Fault::Silence);
        let what = "a client to give up a silent link";
        async move { in_time(what, fired).await.expect("the proxy outlives its trigger") }
    }
}

impl Shared {
    fn reset(&self) {
        self.network.send_modify(|network| network.resets += 1);
    }
}

async fn accept(listener: TcpListener, shared: Arc<Shared>) {
    let mut links = JoinSet::new();
    loop {
        tokio::select! {
            accepted = listener.accept() => match accepted {
                Ok((client, _)) => {
                    // The link comes first: once it is counted, every later fault applies to it.
                    let link = Link::new(shared.clone());
                    shared.connections.fetch_add(1, Ordering::SeqCst);
                    links.spawn(link.run(client));
                }
                Err(error) if error.kind() == std::io::ErrorKind::ConnectionAborted => {}
                Err(error) => panic!("the proxy cannot accept: {error}"),
            },
            Some(ended) = links.join_next() => ended.expect("a link panicked"),
        }
    }
}
