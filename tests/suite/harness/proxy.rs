//! Each fault of the proxy, seen from both ends of a link.

use std::io::ErrorKind;
use std::time::Duration;

use forebay_tests::proxy::{Proxy, When};
use forebay_tests::wait::{eventually, in_time};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

/// A proxy in front of a listener whose side of each link the test plays itself.
struct Rig {
    proxy: Proxy,
    listener: TcpListener,
}

impl Rig {
    async fn new() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        Self { proxy: Proxy::start(listener.local_addr().unwrap().port()).await, listener }
    }

    /// Connects, and waits until the proxy has noticed.
    async fn client(&self) -> TcpStream {
        let before = self.proxy.connections();
        let client = TcpStream::connect(("127.0.0.1", self.proxy.port())).await.unwrap();
        eventually("the proxy to accept", async || self.proxy.connections() > before).await;
        client
    }

    async fn server(&self) -> TcpStream {
        in_time("a link to reach the server", self.listener.accept()).await.unwrap().0
    }

    /// The client's and the server's end of a link that has carried bytes both ways.
    async fn link(&self) -> (TcpStream, TcpStream) {
        let (mut client, mut server) = (self.client().await, self.server().await);
        passes(&mut client, &mut server, b"ping").await;
        passes(&mut server, &mut client, b"pong").await;
        (client, server)
    }
}

async fn passes(from: &mut TcpStream, to: &mut TcpStream, bytes: &[u8]) {
    from.write_all(bytes).await.unwrap();
    receives(to, bytes).await;
}

async fn receives(end: &mut TcpStream, bytes: &[u8]) {
    let mut got = vec![0; bytes.len()];
    in_time("bytes", end.read_exact(&mut got)).await.unwrap();
    assert_eq!(got, bytes);
}

async fn is_closed(end: &mut TcpStream) {
    assert_eq!(in_time("a close", end.read(&mut [0])).await.unwrap(), 0);
}

async fn is_reset(end: &mut TcpStream) {
    let read = in_time("a reset", end.read(&mut [0])).await;
    assert_eq!(read.map_err(|error| error.kind()), Err(ErrorKind::ConnectionReset));
}

/// No event marks that nothing came, so this one has to allow some time.
async fn hears_nothing(end: &mut TcpStream) {
    let read = tokio::time::timeout(Duration::from_millis(100), end.read(&mut [0])).await;
    assert!(read.is_err(), "got {read:?}");
}

#[tokio::test]
async fn bytes_and_half_closes_pass() {
    let rig = Rig::new().await;
    let (mut client, mut server) = rig.link().await;
    let large: Vec<u8> = (0..1_000_000_u32).map(|n| (n % 251) as u8).collect();
    let (sent, ()) = tokio::join!(client.write_all(&large), receives(&mut server, &large));
    sent.unwrap();
    client.shutdown().await.unwrap();
    is_closed(&mut server).await;
    passes(&mut server, &mut client, b"last words").await;
    drop(server);
    is_closed(&mut client).await;
    assert_eq!(rig.proxy.connections(), 1);
}

#[tokio::test]
async fn cut_resets_links_and_turns_new_ones_away() {
    let rig = Rig::new().await;
    let (mut client, mut server) = rig.link().await;
    rig.proxy.cut();
    is_reset(&mut client).await;
    is_reset(&mut server).await;
    match TcpStream::connect(("127.0.0.1", rig.proxy.port())).await {
        Ok(mut refused) => is_reset(&mut refused).await,
        Err(error) => assert_eq!(error.kind(), ErrorKind::ConnectionReset),
    }
    rig.proxy.heal();
    rig.link().await;
    assert_eq!(rig.proxy.connections(), 3);
}

#[tokio::test]
async fn reset_spares_new_links() {
    let rig = Rig::new().await;
    let (mut client, mut server) = rig.link().await;
    rig.proxy.reset();
    rig.link().await;
    is_reset(&mut client).await;
    is_reset(&mut server).await;
}

#[tokio::test]
async fn stall_delivers_everything_after_heal() {
    let rig = Rig::new().await;
    let (mut client, mut server) = rig.link().await;
    rig.proxy.stall();
    client.write_all(b"up").await.unwrap();
    client.shutdown().await.unwrap();
    server.write_all(b"down").await.unwrap();
    let mut late = rig.client().await;
    late.write_all(b"late").await.unwrap();
    tokio::join!(hears_nothing(&mut client), hears_nothing(&mut server));

    rig.proxy.heal();
    receives(&mut server, b"up").await;
    is_closed(&mut server).await;
    receives(&mut client, b"down").await;
    receives(&mut rig.server().await, b"late").await;
}

#[tokio::test]
async fn silenced_links_pass_no_bytes_and_no_close_even_after_heal() {
    let rig = Rig::new().await;
    let (mut client, mut lone_server) = rig.link().await;
    let (mut lone_client, mut server) = rig.link().await;
    rig.proxy.silence();
    let mut late = rig.client().await;
    rig.proxy.heal();

    for end in [&mut client, &mut server, &mut late] {
        end.write_all(b"lost").await.unwrap();
    }
    drop((client, server));
    // Had the late link reached the server, this would be given its end.
    rig.link().await;
    tokio::join!(
        hears_nothing(&mut lone_server),
        hears_nothing(&mut lone_client),
        hears_nothing(&mut late),
    );

    rig.proxy.reset();
    is_reset(&mut lone_server).await;
    is_reset(&mut late).await;
}

#[tokio::test]
async fn retarget_moves_only_new_links() {
    let mut rig = Rig::new().await;
    let (mut client, mut server) = rig.link().await;
    rig.listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    rig.proxy.retarget(rig.listener.local_addr().unwrap().port());
    rig.link().await;
    passes(&mut client, &mut server, b"still here").await;
}

#[tokio::test]
async fn a_trigger_before_keeps_a_split_pattern_from_the_server() {
    let rig = Rig::new().await;
    let (mut client, mut server) = rig.link().await;
    let (mut bystander, _its_server) = rig.link().await;
    let fired = rig.proxy.cut_at(b"XACK", When::Before);
    passes(&mut server, &mut client, b"XACK from the server").await;
    passes(&mut client, &mut server, b"then XA").await;
    client.write_all(b"CK").await.unwrap();
    fired.await;
    for end in [&mut client, &mut server, &mut bystander] {
        is_reset(end).await;
    }

    let (mut client, mut server) = rig.link().await;
    passes(&mut client, &mut server, b"XACK fires only once").await;
}

#[tokio::test]
async fn a_trigger_after_delivers_the_request_and_loses_the_reply() {
    let rig = Rig::new().await;
    let (mut client, mut server) = rig.link().await;
    let fired = rig.proxy.cut_at(b"XACK", When::After);
    passes(&mut client, &mut server, b"XACK").await;
    passes(&mut client, &mut server, b" and its arguments").await;
    server.write_all(b"OK").await.unwrap();
    fired.await;
    is_reset(&mut client).await;
}

#[tokio::test]
async fn a_trigger_after_fires_when_the_server_never_replies() {
    let rig = Rig::new().await;
    let (mut client, mut server) = rig.link().await;
    let fired = rig.proxy.cut_at(b"BLOCK", When::After);
    passes(&mut client, &mut server, b"BLOCK").await;
    fired.await;
    is_reset(&mut client).await;
}
