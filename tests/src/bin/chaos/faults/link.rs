//! Faults of the network between actors and a server.

use std::fmt;
use std::time::Duration;

use forebay_tests::proxy::Proxy;

use crate::actor::Links;

#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub(crate) enum Server {
    Postgres,
    Redis,
}

/// See the [`Proxy`] methods of the same names.
#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub(crate) enum Break {
    Cut,
    Stall,
    Silence,
}

impl Server {
    pub(crate) fn link(self, links: &Links) -> &Proxy {
        match self {
            Self::Postgres => &links.postgres,
            Self::Redis => &links.redis,
        }
    }
}

impl Break {
    /// Breaks these actors' links to `server`, and heals them after `hold`.
    pub(crate) async fn lasting(self, hold: Duration, server: Server, links: &[Links]) {
        let proxies = || links.iter().map(|links| server.link(links));
        proxies().for_each(match self {
            Self::Cut => Proxy::cut,
            Self::Stall => Proxy::stall,
            Self::Silence => Proxy::silence,
        });
        tokio::time::sleep(hold).await;
        proxies().for_each(Proxy::heal);
    }
}

impl fmt::Display for Break {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Cut => "cut",
            Self::Stall => "stalled",
            Self::Silence => "silenced",
        })
    }
}
