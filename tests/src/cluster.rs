//! A Redis Cluster of three primaries.

use std::ops::RangeInclusive;

use forebay_local::free_port;

use crate::node::Node;
use crate::tls::Authority;

const SLOTS: [RangeInclusive<u16>; 3] = [0..=5460, 5461..=10922, 10923..=16383];

/// The deployment. It goes on serving the other slots while one has no node.
pub struct Cluster {
    /// The primaries in the order of their slots, and then the first one's replica, if any.
    pub nodes: Vec<Node>,
    root: Option<String>,
}

impl Cluster {
    /// Returns once every node knows every other. Only the first primary can have a replica.
    pub async fn start(tls: Option<&Authority>, with_replica: bool) -> Self {
        let (mut nodes, mut addresses) = (Vec::new(), Vec::new());
        for _ in 0..SLOTS.len() + usize::from(with_replica) {
            let bus = free_port().expect("a free port");
            let node = Node::start(tls, |redis| {
                redis
                    .setting("cluster-enabled", "yes")
                    .setting("cluster-port", bus)
                    .setting("cluster-node-timeout", 3000)
                    .setting("cluster-replica-validity-factor", 0)
                    .setting("cluster-require-full-coverage", "no")
            });
            addresses.push(format!("127.0.0.1 {} {bus}", node.port));
            nodes.push(node);
        }
        for (place, (node, slots)) in nodes.iter().zip(SLOTS).enumerate() {
            node.run(&format!("CLUSTER SET-CONFIG-EPOCH {}", place + 1)).await;
            node.run(&format!("CLUSTER ADDSLOTSRANGE {} {}", slots.start(), slots.end())).await;
        }
        for (place, node) in nodes.iter().enumerate() {
            for address in &addresses[..place] {
                node.run(&format!("CLUSTER MEET {address}")).await;
            }
        }
        for node in &nodes {
            node.until("CLUSTER INFO", "cluster_slots_ok:16384").await;
            node.until("CLUSTER INFO", "cluster_state:ok").await;
        }
        let cluster = Self { nodes, root: tls.map(Authority::root) };
        if let Some(replica) = cluster.nodes.get(SLOTS.len()) {
            let primary = cluster.id(0).await;
            replica.run(&format!("CLUSTER REPLICATE {primary}")).await;
            replica.until("INFO replication", "master_link_status:up").await;
            // A primary votes only for a node that it knows to be a replica.
            for node in &cluster.nodes {
                node.until("CLUSTER NODES", &format!("slave {primary}")).await;
            }
        }
        cluster
    }

    /// The URL for `login`, which is `USER:PASSWORD`. It names the first two nodes.
    pub fn url(&self, login: &str) -> String {
        let (first, second) = (self.nodes[0].port, self.nodes[1].port);
        let rest = format!("-cluster://{login}@127.0.0.1:{first}?node=127.0.0.1:{second}");
        match &self.root {
            Some(root) => format!("rediss{rest}&sslrootcert={root}"),
            None => format!("redis{rest}"),
        }
    }

    /// A node's id.
    pub async fn id(&self, place: usize) -> String {
        self.nodes[place].run("CLUSTER MYID").await.as_string().expect("an id")
    }
}

/// The slot of a queue's keys.
pub fn slot_of(queue: &str) -> u16 {
    fred::util::redis_keyslot(queue.as_bytes())
}

/// A queue's name for each primary.
pub fn queue_on_each_node() -> [String; 3] {
    SLOTS.map(|slots| {
        let mut names = (0..).map(|n| format!("q{n}"));
        names.find(|name| slots.contains(&slot_of(name))).expect("there is always another name")
    })
}
