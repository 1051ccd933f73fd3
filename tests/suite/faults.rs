//! One thing at a time goes wrong with a server, a link or a leader.

mod backlog;
mod cancellation;
mod leaders;
mod links;
mod memory;
mod postgres;
mod redis;
mod tampering;

use forebay_tests::proxy::Proxy;
use forebay_tests::rig::Rig;
use forebay_tests::wait::eventually;

fn postgres_via(proxy: &Proxy) -> String {
    format!("postgres://postgres@127.0.0.1:{}/postgres", proxy.port())
}

fn redis_via(proxy: &Proxy) -> String {
    format!("redis://127.0.0.1:{}", proxy.port())
}

async fn until_length(rig: &Rig, queue: &str, entries: i64) {
    let what = format!("{entries} entries in the stream of {queue}");
    eventually(&what, async || rig.stream_length(queue).await == entries).await;
}

/// Waits until a section of Redis's `INFO` contains `text`.
async fn until_info(url: &str, section: &str, text: &str) {
    eventually(&format!("{text:?} in INFO"), async || {
        let info = forebay_tests::rig::redis(url, &["INFO", section]).await.unwrap();
        info.as_str().unwrap().contains(text)
    })
    .await;
}

/// It grows each time that the queue's stream is rebuilt.
async fn epoch(rig: &Rig, queue: &str) -> i64 {
    rig.value(&format!("SELECT epoch FROM forebay.streams WHERE queue = '{queue}'")).await
}
