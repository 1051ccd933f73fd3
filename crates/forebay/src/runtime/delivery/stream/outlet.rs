//! A stream as the leader's outlet.

use std::sync::Arc;

use super::feed::Feed;
use super::keys::Stream;
use super::reclaim::reclaim;
use crate::error::{RedisCode, Result};
use crate::runtime::delivery::attempts::FailureRecorder;
use crate::runtime::delivery::batch::Batch;
use crate::runtime::delivery::entry::{EntryId, Fields};
use crate::runtime::delivery::outlet::{
    Call, Capabilities, Checked, Exchange, Expired, Outlet, Report, intact,
};
use crate::runtime::redis::{Redis, refused_with};

#[derive(Clone)]
pub(crate) struct StreamOutlet {
    pub(crate) redis: Redis,
    pub(crate) stream: Stream,
    pub(crate) attempts: Arc<FailureRecorder>,
}

impl Outlet for StreamOutlet {
    fn capabilities(&self) -> Capabilities {
        Capabilities { can_renumber: true, ..Capabilities::default() }
    }

    fn pack(&self, batch: &mut Batch, entry: EntryId, job: &Fields<'_>) {
        batch.push(entry, job);
    }

    fn exchange(&self, exchange: Exchange) -> Call<Checked<Report>> {
        let Self { redis, stream, .. } = self.clone();
        let feed = Feed { redis, stream, epoch: exchange.expected_epoch() };
        Call::Background(Box::pin(run(feed, exchange)))
    }

    /// Forebay's workers reclaim after one lease. This is for others, or when all are gone.
    fn reclaim(&self, Expired { epoch, lease, .. }: Expired) -> Option<Call<usize>> {
        let Self { redis, stream, attempts } = self.clone();
        let reclaim =
            async move { reclaim(&redis, &attempts, &stream, epoch, lease * 2).await.map(|()| 0) };
        Some(Call::Background(Box::pin(reclaim)))
    }
}

async fn run(feed: Feed, exchange: Exchange) -> Result<Checked<Report>> {
    let (lease, mut report) = (exchange.lease, Report::default());
    if let Some(seen) = exchange.replace {
        feed.replace(lease, seen, &exchange.feeder).await?;
        tracing::trace!(target: "forebay::step", step = "replaced");
    }
    if let Some(free) = exchange.free {
        report.last = intact!(feed.free(free.keep_from, &free.above).await?);
        tracing::trace!(target: "forebay::step", step = "freed");
    }
    if let Some(batch) = exchange.append {
        match feed.append(batch).await {
            // Settling must go on, because that is what makes room.
            Err(error) if refused_with(&error, RedisCode::OutOfMemory) => report.full = Some(error),
            appended => report.last = intact!(appended?),
        }
        tracing::trace!(target: "forebay::step", step = "appended");
    }
    if let Some(wanted) = exchange.wanted {
        report.recalled = Some(intact!(feed.withdraw(&wanted).await?));
    }
    if exchange.look || report.full.is_some() || report.recalled.is_some() {
        let look = feed.look(lease, exchange.horizon, &exchange.feeder);
        let look = intact!(look.await?);
        (report.last, report.look) = (look.last, Some(look));
    }
    Ok(Ok(report))
}
