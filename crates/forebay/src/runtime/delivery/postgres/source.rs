//! The worker's side of delivery from Postgres. The source learns of new jobs from notifications,
//! and polls slowly in case it misses one.

use std::collections::{HashMap, HashSet};
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use sqlx::Row;
use sqlx::postgres::PgRow;
use tokio::time::{Instant, sleep};

use super::offers::Offers;
use crate::client::admin::Delivery;
use crate::error::Result;
use crate::postgres::database::Database;
use crate::runtime::delivery::entry::{EntryId, Fields, Received};
use crate::runtime::delivery::probe::DeliveryProbe;
use crate::runtime::delivery::source::{Read, Readiness, Renewal, Source, TAKE_ALLOWANCE};
use crate::runtime::outage::{Backoff, Outage};
use crate::runtime::postgres::lazy_connection::LazyConnection;
use crate::runtime::postgres::listener::Listener;
use crate::runtime::servers::Servers;

const POLL_EVERY: Duration = Duration::from_secs(1);
const WARN_EVERY: Duration = Duration::from_secs(300);

pub(crate) struct PostgresSource {
    names: Vec<Arc<str>>,
    consumer: String,
    database: Database,
    offers: Offers,
    /// This is `None` if the consumer has no Redis, and so always uses Postgres.
    probe: Option<Arc<DeliveryProbe>>,
    /// Leasing, acknowledging and renewing each have a connection, so that they do not wait for
    /// each other.
    reader: LazyConnection,
    acknowledger: LazyConnection,
    renewer: LazyConnection,
    outage: Outage,
}

impl PostgresSource {
    pub(crate) fn open(
        servers: &Servers,
        [reader, acknowledger, renewer]: [LazyConnection; 3],
        queues: &[&str],
        consumer: &str,
        probe: Option<Arc<DeliveryProbe>>,
    ) -> Self {
        Self {
            names: queues.iter().map(|&name| name.into()).collect(),
            consumer: consumer.into(),
            database: servers.database.clone(),
            offers: Offers::new(queues.len()),
            probe,
            reader,
            acknowledger,
            renewer,
            outage: servers.postgres_outage.clone(),
        }
    }

    async fn lease(
        &self,
        queue: usize,
        count: usize,
        extra: Duration,
    ) -> Result<Vec<(EntryId, Option<Received>)>> {
        let take = self.reader.query(include_str!("sql/take.sql"));
        let take =
            take.bind(&self.consumer).bind(&*self.names[queue]).bind(self.offers.begin(queue));
        let rows = self
            .reader
            .rows_allowing(take.bind(count as i32), extra)
            .await
            .inspect_err(|_| self.offers.forget())?;
        let mut entries = rows.iter().map(entry).collect::<Result<Vec<_>>>()?;
        entries.sort_by_key(|(entry, _)| entry.seq);
        if let Some((last, _)) = entries.last() {
            self.offers.took(queue, last.seq, entries.len() == count);
        }
        Ok(entries)
    }

    /// Listens and polls for offers, until none of the queues is delivered from Postgres any more.
    async fn listen(&self, warn_at: &mut Instant) -> Result<()> {
        let indexes: HashMap<&str, usize> =
            self.names.iter().map(|name| &**name).zip(0..).collect();
        let receive = Listener::open(&self.database, "forebay.offers").await?.receive(|queue| {
            indexes.get(queue).into_iter().for_each(|&index| self.offers.note(index, None));
        });
        let poll = async {
            // The first poll finds the jobs that were offered before listening began.
            while self.is_in_use() {
                let elsewhere = self.find_offers().await?;
                if let Some((queue, delivery)) =
                    elsewhere.filter(|_| self.probe.is_none() && *warn_at <= Instant::now())
                {
                    *warn_at = Instant::now() + WARN_EVERY;
                    tracing::warn!(queue, %delivery, "this worker has no Redis, so it gets none of this queue's jobs");
                }
                sleep(POLL_EVERY).await;
            }
            Ok(())
        };
        tokio::select! {
            result = poll => result,
            heard = receive => heard.map(|never: Infallible| match never {}),
        }
    }

    /// Asks Postgres which queues have offers. Returns a queue that uses another delivery, if there
    /// is one.
    async fn find_offers(&self) -> Result<Option<(&str, Delivery)>> {
        let (is_sweep, started) = (self.offers.is_sweep_due(), Instant::now());
        let afters = if is_sweep { vec![0; self.names.len()] } else { self.offers.cursors() };
        let find =
            self.reader.query("SELECT * FROM forebay.find_offers($1, $2, $3)").bind(&self.consumer);
        let find = find.bind(Vec::from_iter(self.names.iter().map(|name| &**name))).bind(afters);
        let rows = self.reader.rows(find).await.inspect_err(|_| self.offers.forget())?;
        if is_sweep {
            self.offers.swept(started.elapsed());
        }
        let (mut ours, mut elsewhere) = (HashSet::new(), None);
        for (index, (name, row)) in self.names.iter().zip(&rows).enumerate() {
            if let Some(first) = row.try_get(1)? {
                self.offers.note(index, Some(first));
            }
            match row.try_get::<Option<&str>, _>(0)?.and_then(|name| name.parse().ok()) {
                Some(Delivery::Postgres) => ours.extend([name.clone()]),
                Some(delivery) => elsewhere = Some((&**name, delivery)),
                None => {}
            }
        }
        if let Some(probe) = &self.probe {
            probe.set_on_postgres(ours);
        }
        Ok(elsewhere)
    }
}

fn entry(row: &PgRow) -> Result<(EntryId, Option<Received>)> {
    let entry = EntryId { epoch: row.try_get_unchecked(14)?, seq: row.try_get_unchecked(0)? };
    if row.try_get_unchecked::<Option<i64>, _>(1)?.is_none() {
        return Ok((entry, None));
    }
    Ok((entry, Some(Fields::from_row(row)?.into())))
}

#[async_trait]
impl Source for PostgresSource {
    fn queues(&self) -> &[Arc<str>] {
        &self.names
    }

    fn outage(&self) -> &Outage {
        &self.outage
    }

    fn is_in_use(&self) -> bool {
        self.probe.as_ref().is_none_or(|probe| probe.any_on_postgres())
    }

    async fn peek(&self, fresh: bool) -> Result<Vec<Readiness>> {
        if fresh && self.is_in_use() {
            self.find_offers().await?;
        }
        Ok(self.offers.readiness())
    }

    async fn wait(&self, _block: Duration) -> Result<Option<Vec<usize>>> {
        Ok(Some(self.offers.until_any().await))
    }

    async fn read(
        &self,
        from: &[usize],
        count: usize,
        _block: Duration,
        extra: Duration,
    ) -> Result<Option<Vec<Read>>> {
        let mut reads = Vec::new();
        for (index, &queue) in from.iter().enumerate() {
            reads.push(Read { index, entries: self.lease(queue, count, extra).await? });
        }
        Ok(Some(reads))
    }

    async fn take(&self, queue: usize) -> Result<Option<(EntryId, Option<Received>)>> {
        if self.probe.as_ref().is_some_and(|probe| !probe.take_due()) {
            return Ok(None);
        }
        if self.offers.readiness()[queue] != Readiness::Ready || self.offers.is_sweep_due() {
            self.find_offers().await?;
        }
        match self.offers.readiness()[queue] {
            Readiness::Ready => Ok(self.lease(queue, 1, TAKE_ALLOWANCE).await?.pop()),
            _ => Ok(None),
        }
    }

    async fn held(&self, queue: usize) -> Result<Vec<EntryId>> {
        let held = self.reader.query("SELECT * FROM forebay.held_leases($1, $2)");
        let rows = self.reader.rows(held.bind(&self.consumer).bind(&*self.names[queue])).await?;
        rows.iter()
            .map(|row| Ok(EntryId { epoch: row.try_get(0)?, seq: row.try_get(1)? }))
            .collect()
    }

    async fn renew(&self, queue: usize, entries: &[EntryId]) -> Result<Renewal> {
        let (epochs, seqs): (Vec<_>, Vec<_>) =
            entries.iter().map(|entry| (entry.epoch, entry.seq)).unzip();
        let renew = self.renewer.query("SELECT * FROM forebay.renew_leases($1, $2, $3, $4)");
        let renew = renew.bind(&self.consumer).bind(&*self.names[queue]).bind(epochs).bind(seqs);
        let row = self.renewer.row(renew).await?;
        // A queue that has been deleted has neither, and all of its leases are lost.
        let (lease, epoch): (Option<f64>, Option<i64>) = (row.try_get(0)?, row.try_get(3)?);
        Ok(Renewal {
            lease: Duration::try_from_secs_f64(lease.unwrap_or(0.0)).unwrap_or_default(),
            epoch: epoch.unwrap_or(0),
            lost: row.try_get::<Vec<i64>, _>(1)?.into_iter().map(|index| index as usize).collect(),
            cancelled: row.try_get::<Vec<i64>, _>(2)?.into_iter().collect(),
        })
    }

    async fn acknowledge(&self, queue: usize, entries: &[EntryId]) -> Result<usize> {
        let mut ended = 0;
        for entries in entries.chunk_by(|a, b| a.epoch == b.epoch) {
            let seqs: Vec<_> = entries.iter().map(|entry| entry.seq).collect();
            let end = self.acknowledger.query("SELECT forebay.end_leases($1, $2, $3)");
            let end = end.bind(&*self.names[queue]).bind(entries[0].epoch).bind(seqs);
            ended += self.acknowledger.row(end).await?.try_get::<i64, _>(0)?;
        }
        Ok(ended as usize)
    }

    async fn maintain(&self) {
        let (mut backoff, mut warn_at) = (Backoff::new(), Instant::now());
        loop {
            while let Some(probe) = self.probe.as_ref().filter(|probe| !probe.take_due()) {
                self.reader.close().await;
                probe.requested().await;
            }
            match self.outage.ok_or_back_off(&mut backoff, self.find_offers().await).await {
                Some(_) if self.is_in_use() => {
                    let result = self.listen(&mut warn_at).await;
                    self.outage.ok_or_back_off(&mut backoff, result).await;
                }
                _ => sleep(POLL_EVERY).await,
            }
        }
    }
}
