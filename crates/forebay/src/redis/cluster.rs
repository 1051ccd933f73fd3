//! Which node of a Redis Cluster holds which key.

use std::ops::RangeInclusive;

use futures_util::FutureExt;
use futures_util::future::select_ok;
use parking_lot::Mutex;
use tokio::time::Instant;

use super::connection::{self, Connection};
use super::deployment::{Address, Deployment};
use super::{Reply, refusal, refusal_text};
use crate::error::{Error, Result};

/// How many nodes are asked for the map at once, so that a silent one costs nothing.
const ASKED: usize = 3;

/// The slot map, shared by a process's clients. Parts are forgotten when they prove wrong.
#[derive(Default)]
pub(super) struct Cluster(Mutex<Map>);

#[derive(Debug, Default, PartialEq)]
struct Map {
    owners: Vec<(RangeInclusive<i64>, Address)>,
    /// Replicas too: they can still tell the map when the nodes in the URL are gone.
    nodes: Vec<Address>,
}

pub(super) enum Redirect {
    Moved(Address),
    /// For one command only, while its slot migrates.
    Ask(Address),
}

impl Redirect {
    pub(super) fn address(&self) -> &Address {
        let (Self::Moved(address) | Self::Ask(address)) = self;
        address
    }
}

impl Cluster {
    pub(super) async fn owner(
        &self,
        deployment: &Deployment,
        key: &[u8],
        deadline: Instant,
    ) -> Result<Address> {
        let slot = connection::slot(key).into();
        let mut candidates = {
            let map = self.0.lock();
            if let Some(owner) = map.owner(slot) {
                return Ok(owner);
            }
            map.nodes.clone()
        };
        candidates.extend(deployment.addresses_in_turn().cloned());
        fastrand::shuffle(&mut candidates);
        let asks =
            candidates.iter().take(ASKED).map(|node| fetch_map(deployment, node, deadline).boxed());
        let (map, _) = select_ok(asks).await?;
        let owner = map.owner(slot);
        *self.0.lock() = map;
        owner.ok_or_else(|| refusal(&format!("CLUSTERDOWN no node serves slot {slot}")))
    }

    /// Where to go after `node` gave this error. Anything but a redirection is passed on.
    pub(super) fn follow(&self, node: &Address, error: Error) -> Result<Redirect> {
        let words: Vec<_> = refusal_text(&error).unwrap_or_default().split(' ').take(3).collect();
        // A redirection leaves the host out when it is the sender's own.
        let target = |text| Address::parse(text).map(|address| address.or_host_of(node));
        let redirect = match words[..] {
            ["ASK", _, to] => return target(to).map(Redirect::Ask).ok_or(error),
            ["MOVED", _, to] => target(to).map(Redirect::Moved),
            ["" | "READONLY" | "CLUSTERDOWN", ..] => None,
            _ => return Err(error),
        };
        self.0.lock().owners.retain(|(_, owner)| owner != node);
        redirect.ok_or(error)
    }
}

async fn fetch_map(deployment: &Deployment, node: &Address, deadline: Instant) -> Result<Map> {
    let connection = Connection::open(deployment, node, deadline).await?;
    Map::parse(connection.call("CLUSTER", vec!["SLOTS".into()], deadline).await?, node)
}

impl Map {
    fn owner(&self, slot: i64) -> Option<Address> {
        self.owners.iter().find(|(slots, _)| slots.contains(&slot)).map(|(_, owner)| owner.clone())
    }

    /// Each range is its first slot, its last slot, its primary, and then any replicas.
    fn parse(reply: Reply, sender: &Address) -> Result<Self> {
        let mut map = Self::default();
        for range in reply.list()? {
            let mut parts = range.list()?.into_iter();
            let mut slot = || parts.next().unwrap_or(Reply::Nil).integer();
            let slots = slot()?..=slot()?;
            for (rank, node) in parts.enumerate() {
                let [host, port] = node.first()?;
                let host = host.text().unwrap_or_default().into();
                let address = Address { host, port: port.integer()? as u16 }.or_host_of(sender);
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
