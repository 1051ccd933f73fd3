//! Which node of a Redis Cluster holds which key.
//!
//! fred's cluster client connects to every primary before it serves any, and sends nothing while it
//! reconnects to one. With a map of our own, a node that is down holds up only its own queues.

use std::ops::RangeInclusive;
use std::time::Duration;

use fred::types::config::Server;
use fred::util::redis_keyslot;
use futures_util::FutureExt;
use futures_util::future::select_ok;
use parking_lot::Mutex;
use tokio::time::Instant;

use super::connection::Connection;
use super::seeds::{Seeds, parse_server};
use super::{ASKED, Reply, refusal};
use crate::error::{Error, RedisCode, Result};

/// The slot map, shared by a process's clients. Parts are forgotten when they prove wrong.
#[derive(Default)]
pub(super) struct Cluster(Mutex<Map>);

#[derive(Clone, Debug, Default, PartialEq)]
struct Map {
    owners: Vec<(RangeInclusive<i64>, Server)>,
    /// Replicas too: they can still tell the map when the nodes in the URL are gone.
    nodes: Vec<Server>,
    fetched_at: Option<Instant>,
}

pub(super) enum Redirect {
    Moved(Server),
    /// For one command only, while its slot migrates.
    Ask(Server),
}

impl Redirect {
    pub(super) fn address(&self) -> &Server {
        let (Self::Moved(address) | Self::Ask(address)) = self;
        address
    }
}

impl Cluster {
    pub(super) async fn owner(
        &self,
        seeds: &Seeds,
        key: &[u8],
        deadline: Instant,
    ) -> Result<Server> {
        let slot = redis_keyslot(key).into();
        if let Some(owner) = self.0.lock().owner(slot) {
            return Ok(owner);
        }
        let map = self.refresh(seeds, deadline).await?;
        map.owner(slot).ok_or_else(|| refusal(&format!("CLUSTERDOWN no node serves slot {slot}")))
    }

    /// The primaries, by a map no older than `max_age`. The list is never empty.
    pub(super) async fn primaries(
        &self,
        seeds: &Seeds,
        max_age: Duration,
        deadline: Instant,
    ) -> Result<Vec<Server>> {
        let mut primaries = self.0.lock().primaries();
        let is_old = self.0.lock().fetched_at.is_none_or(|at| at.elapsed() > max_age);
        if primaries.is_empty() || is_old {
            primaries = self.refresh(seeds, deadline).await?.primaries();
        }
        if primaries.is_empty() {
            return Err(refusal("CLUSTERDOWN no node serves any slot"));
        }
        Ok(primaries)
    }

    async fn refresh(&self, seeds: &Seeds, deadline: Instant) -> Result<Map> {
        let mut candidates = self.0.lock().nodes.clone();
        candidates.extend(seeds.addresses_in_turn().cloned());
        fastrand::shuffle(&mut candidates);
        let asks =
            candidates.iter().take(ASKED).map(|node| fetch_map(seeds, node, deadline).boxed());
        let (map, _) = select_ok(asks).await?;
        self.0.lock().clone_from(&map);
        Ok(map)
    }

    /// The next call for one of its slots asks for the map again.
    pub(super) fn forget(&self, node: &Server) {
        self.0.lock().owners.retain(|(_, owner)| owner != node);
    }

    /// Where to go after `node` gave this error. Anything but a redirection is passed on.
    pub(super) fn follow(&self, node: &Server, error: Error) -> Result<Redirect> {
        let target = |text: &str| parse_server(text).map(|server| or_host_of(server, node));
        let redirect = match error.redis_code() {
            Some(RedisCode::Ask(to)) => return target(to).map(Redirect::Ask).ok_or(error),
            Some(RedisCode::Moved(to)) => target(to).map(Redirect::Moved),
            // The node is out of reach or has lost its slots, so the map may be out of date.
            None | Some(RedisCode::NotPrimary | RedisCode::ClusterDown) => None,
            Some(_) => return Err(error),
        };
        self.forget(node);
        redirect.ok_or(error)
    }
}

async fn fetch_map(seeds: &Seeds, node: &Server, deadline: Instant) -> Result<Map> {
    let connection = Connection::open(&seeds.config, node, deadline).await?;
    Map::parse(connection.call("CLUSTER", vec!["SLOTS".into()], deadline).await?, node)
}

impl Map {
    fn owner(&self, slot: i64) -> Option<Server> {
        self.owners.iter().find(|(slots, _)| slots.contains(&slot)).map(|(_, owner)| owner.clone())
    }

    fn primaries(&self) -> Vec<Server> {
        let owns = |node: &&Server| self.owners.iter().any(|(_, owner)| owner == *node);
        self.nodes.iter().filter(owns).cloned().collect()
    }

    /// Each range is its first slot, its last slot, its primary, and then any replicas.
    fn parse(reply: Reply, sender: &Server) -> Result<Self> {
        let mut map = Self { fetched_at: Some(Instant::now()), ..Self::default() };
        for range in reply.list()? {
            let mut parts = range.list()?.into_iter();
            let mut slot = || parts.next().unwrap_or(Reply::NIL).integer();
            let slots = slot()?..=slot()?;
            for (rank, node) in parts.enumerate() {
                let [host, port] = node.first()?;
                let host = host.text().unwrap_or_default();
                let address = or_host_of(Server::new(host, port.integer()? as u16), sender);
                if rank == 0 {
                    map.owners.push((slots.clone(), address.clone()));
                }
                if !map.nodes.contains(&address) {
                    map.nodes.push(address);
                }
            }
        }
        Ok(map)
    }
}

/// A node leaves the host out of an address when it is the same as its own.
fn or_host_of(server: Server, sender: &Server) -> Server {
    if server.host.is_empty() { Server::new(sender.host.clone(), server.port) } else { server }
}
