//! Hears the doorbell, on a connection that does nothing else.
//!
//! It never stops reading, whatever the leader is doing: an unread notification queue would in
//! the end fail other people's commits.

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::Duration;

use sqlx::postgres::{PgListener, PgPoolOptions};
use tokio::sync::Notify;

use crate::database::Database;
use crate::error::{Error, ErrorKind, Result};
use crate::outage::{Backoff, Outage};
use crate::session::within;

const PING_EVERY: Duration = Duration::from_secs(2);
const LIMIT: Duration = Duration::from_secs(3);

#[derive(Default)]
pub(super) struct Ear {
    rings: AtomicU64,
    listening: AtomicBool,
    /// A ring has said that settings changed.
    pub(super) settings: AtomicBool,
    pub(super) heard: Notify,
}

impl Ear {
    /// The number of rings since the last call.
    pub(super) fn take_rings(&self) -> u64 {
        self.rings.swap(0, Ordering::AcqRel)
    }

    pub(super) fn is_listening(&self) -> bool {
        self.listening.load(Ordering::Acquire)
    }

    fn ring(&self) {
        self.rings.fetch_add(1, Ordering::AcqRel);
        self.heard.notify_one();
    }

    /// Counts as a ring, because any in the gap were lost.
    fn set_listening(&self, listening: bool) {
        self.listening.store(listening, Ordering::Release);
        self.settings.store(true, Ordering::Release);
        self.ring();
    }
}

pub(super) async fn listen(database: Database, ear: Arc<Ear>) {
    let (outage, mut backoff) = (Outage::of("postgres"), Backoff::new());
    loop {
        let Err(error) = hear(&database, &ear, &outage).await;
        if ear.is_listening() {
            ear.set_listening(false);
            backoff.reset();
        }
        outage.failed(&error);
        tokio::time::sleep(backoff.next()).await;
    }
}

async fn hear(database: &Database, ear: &Ear, outage: &Outage) -> Result<Infallible> {
    let pool = PgPoolOptions::new().max_connections(1).idle_timeout(None).max_lifetime(None);
    let pool = pool.connect_lazy_with(database.connect_options().clone());
    let mut listener = within(LIMIT, PgListener::connect_with(&pool)).await?;
    listener.eager_reconnect(false);
    // If this process freezes, the server ends the session before its notifications pile up.
    let limits = "SET idle_session_timeout = '10s'; SET tcp_user_timeout = '10s'";
    within(LIMIT, sqlx::raw_sql(limits).execute(&mut listener)).await?;
    within(LIMIT, listener.listen(&database.client().schema.rewrite("forebay.doorbell"))).await?;
    ear.set_listening(true);
    outage.over();

    let mut ping = tokio::time::interval(PING_EVERY);
    loop {
        tokio::select! {
            received = listener.try_recv() => match received? {
                Some(news) => {
                    ear.settings.fetch_or(news.payload() == "settings", Ordering::AcqRel);
                    ear.ring();
                }
                None => return Err(Error::new(ErrorKind::Postgres, "Postgres closed the listening connection")),
            },
            _ = ping.tick() => {
                within(LIMIT, sqlx::raw_sql("SELECT").execute(&mut listener)).await?;
            }
        }
    }
}
