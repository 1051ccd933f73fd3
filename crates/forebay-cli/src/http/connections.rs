//! Accepts HTTP connections within limits, so that idle clients cannot use up the process's files.

use std::convert::Infallible;
use std::time::Duration;

use axum::Router;
use hyper::server::conn::http1;
use hyper_util::rt::TokioIo;
use hyper_util::service::TowerToHyperService;
use tokio::net::TcpListener;
use tokio::task::JoinSet;

const MOST_CONNECTIONS: usize = 64;
const REQUEST_BYTES: usize = 16 << 10;
const CONNECTION_LIFE: Duration = Duration::from_secs(10);
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

pub(super) async fn serve(socket: TcpListener, routes: Router) -> Infallible {
    let mut connections = JoinSet::new();
    loop {
        if connections.len() == MOST_CONNECTIONS {
            connections.join_next().await;
        }
        let Ok((stream, _)) = socket.accept().await else {
            // Out of files, most likely, which passes.
            tokio::time::sleep(ACCEPT_PAUSE).await;
            continue;
        };
        let mut http = http1::Builder::new();
        let service = TowerToHyperService::new(routes.clone());
        let answer = http
            .keep_alive(false)
            .max_buf_size(REQUEST_BYTES)
            .serve_connection(TokioIo::new(stream), service);
        connections.spawn(tokio::time::timeout(CONNECTION_LIFE, answer));
    }
}
