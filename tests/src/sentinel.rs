//! A Redis primary, its replica, and three Sentinels that watch them.

use crate::node::{ADMIN_PASSWORD, Node};
use crate::tls::Authority;

/// The deployment. Its service is called `main`.
pub struct Sentinels {
    /// The primary at the start.
    pub primary: Node,
    /// The replica at the start.
    pub replica: Node,
    /// Any two of them can fail over.
    pub sentinels: [Node; 3],
    root: Option<String>,
}

impl Sentinels {
    /// Returns once every Sentinel knows all the other servers.
    pub async fn start(tls: Option<&Authority>) -> Self {
        let primary = Node::start(tls, |redis| redis);
        let address = format!("127.0.0.1 {}", primary.port);
        let replica = Node::start(tls, |redis| redis.setting("replicaof", &address));
        primary.until("INFO replication", "state=online").await;
        let sentinels = [(); 3].map(|()| {
            Node::start(tls, |redis| {
                redis
                    .sentinel()
                    .setting("sentinel monitor main", format!("{address} 2"))
                    .setting("sentinel auth-pass main", ADMIN_PASSWORD)
                    .setting("sentinel down-after-milliseconds main", 3000)
                    .setting("sentinel failover-timeout main", 4000)
            })
        });
        for sentinel in &sentinels {
            sentinel.until("INFO sentinel", "slaves=1,sentinels=3").await;
        }
        Self { primary, replica, sentinels, root: tls.map(Authority::root) }
    }

    /// The URL for `login`, which is `USER:PASSWORD`.
    pub fn url(&self, login: &str) -> String {
        let [a, b, c] = self.sentinels.each_ref().map(|node| format!("127.0.0.1:{}", node.port));
        let rest = format!(
            "-sentinel://{login}@{a}?node={b}&node={c}\
             &sentinelServiceName=main&sentinelPassword={ADMIN_PASSWORD}"
        );
        match &self.root {
            Some(root) => format!("rediss{rest}&sslrootcert={root}"),
            None => format!("redis{rest}"),
        }
    }
}
