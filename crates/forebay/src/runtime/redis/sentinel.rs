//! Finds the primary that Redis Sentinel has chosen.
//!
//! fred's own search asks one Sentinel at a time, so a frozen one uses up the deadline. It also
//! reports a wrong Sentinel password as if every Sentinel were down.

use fred::types::config::{Config, Server};
use futures_util::FutureExt;
use futures_util::future::select_ok;
use tokio::time::Instant;

use super::connection::Connection;
use super::seeds::{Seeds, parse_server};
use super::{ASKED, refused_with, unreachable};
use crate::error::{Error, ErrorKind, RedisCode, Result};

pub(super) struct Sentinel {
    pub(super) service: String,
    /// How to connect to the Sentinels themselves, which have a login of their own.
    pub(super) config: Config,
}

impl Sentinel {
    /// Connects to the first server that a Sentinel names and that agrees that it is the primary.
    pub(super) async fn connect(&self, seeds: &Seeds, deadline: Instant) -> Result<Connection> {
        let tries = seeds.addresses_in_turn().take(ASKED).map(|sentinel| {
            async move {
                let address = self.ask(sentinel, deadline).await?;
                let primary = Connection::open(&seeds.config, &address, deadline).await?;
                let [role] = primary.call("ROLE", Vec::new(), deadline).await?.first()?;
                match &*role.text()? {
                    "master" => Ok(primary),
                    _ => Err(unreachable(&address, "a Sentinel names it, but it is a replica")),
                }
            }
            .boxed()
        });
        Ok(select_ok(tries).await?.0)
    }

    async fn ask(&self, sentinel: &Server, deadline: Instant) -> Result<Server> {
        let wrong = |why: &str, key: &str| {
            let message = format!("the Sentinel at {sentinel} {why}");
            Error::new(ErrorKind::Setup, message)
                .with_remedy(&format!("correct {key} in the Redis URL"))
        };
        let connection = match Connection::open(&self.config, sentinel, deadline).await {
            Err(error) if refused_with(&error, RedisCode::BadLogin) => {
                return Err(wrong("refused the login", "sentinelUsername or sentinelPassword"));
            }
            opened => opened?,
        };
        let args = vec!["GET-MASTER-ADDR-BY-NAME".into(), self.service.clone().into()];
        let [host, port] = match connection.call("SENTINEL", args, deadline).await? {
            address if address.is_nil() => {
                return Err(wrong("knows no such service", "sentinelServiceName"));
            }
            address => address.first()?,
        };
        parse_server(&format!("{}:{}", host.text()?, port.text()?))
            .ok_or_else(|| unreachable(sentinel, "it named a primary with no port"))
    }
}
