//! Tells the store what a worker's handlers declare. The store decides when a job is dead and how long
//! it waits, even for an attempt that is lost with its worker, so it must know before any job runs.

use std::time::Duration;

use serde_json::Value;

use super::handlers::Handlers;
use crate::error::{ErrorKind, Result};
use crate::runtime::backend::Store;
use crate::runtime::outage::Backoff;
use crate::runtime::postgres::session::{Session, within};
use crate::runtime::servers::Servers;

const LIMIT: Duration = Duration::from_secs(4);

/// Checks the schema and stores the declarations, waiting for Postgres if it is down. This fails only
/// if the database is not set up.
pub(super) async fn prepare<S>(store: &Store, handlers: &Handlers<S>) -> Result<()> {
    let servers = match store {
        Store::Servers(servers) => servers,
        Store::Memory(memory) => {
            memory.declare(handlers.policies());
            return Ok(());
        }
    };
    let policies = handlers.policies().map(|(kind, policy)| Ok((kind, policy.to_stored()?)));
    let policies: Value = policies.collect::<Result<_>>()?;
    let mut backoff = Backoff::new();
    loop {
        match check_and_declare(servers, &policies).await {
            Err(error) if error.kind() == ErrorKind::Setup => return Err(error),
            Err(error) => {
                servers.postgres_outage.ok_or_back_off::<()>(&mut backoff, Err(error)).await;
            }
            Ok(()) => return Ok(()),
        }
    }
}

async fn check_and_declare(servers: &Servers, policies: &Value) -> Result<()> {
    let mut session = Session::open(&servers.database, LIMIT).await?;
    within(LIMIT, servers.database.client().check_schema(&mut session.connection)).await?;
    session.execute(session.query("SELECT forebay.declare_kinds($1)").bind(policies)).await?;
    session.close().await;
    Ok(())
}
