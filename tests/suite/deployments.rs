//! What `docs/deployment.md` describes, each against the real thing.

mod cluster;
mod databases;
mod emptied;
mod hosts;
mod permissions;
mod pgbouncer;
mod redis_tls;
mod sentinel;
mod shards;
mod tls;

use forebay_tests::manual::PASSWORD;
use forebay_tests::puppet::Tally;
use forebay_tests::rig::{Rig, Running, start_enqueuer};

/// An enqueuer and a worker, each as the manual's Redis user. `url` makes a URL of a login.
fn start_both(
    rig: &Rig,
    url: impl Fn(&str) -> String,
    tally: &Tally,
    queues: &[&str],
) -> [Running; 2] {
    let backend = |user| rig.backend_via(&rig.postgres_url, &url(&format!("{user}:{PASSWORD}")));
    [start_enqueuer(backend("forebay-enqueuer")).0, tally.worker(backend("forebay-worker"), queues)]
}
