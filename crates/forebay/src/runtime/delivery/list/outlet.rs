//! A list as the leader's outlet. A job that is pushed counts as read and acknowledged, and one
//! that is not can still be withdrawn.

use super::{List, Pushed, envelope};
use crate::error::{RedisCode, Result};
use crate::runtime::delivery::batch::Batch;
use crate::runtime::delivery::entry::{EntryId, Fields};
use crate::runtime::delivery::outlet::{
    Call, Capabilities, Checked, Exchange, Look, Outlet, Recalled, Report, intact,
};
use crate::runtime::redis::{Redis, refused_with};

pub(crate) struct ListOutlet(pub(crate) Redis, pub(crate) List);

impl Outlet for ListOutlet {
    fn capabilities(&self) -> Capabilities {
        let wants_sidekiq_keys = self.1.directory.is_some();
        Capabilities { is_hand_off: true, wants_sidekiq_keys, ..Capabilities::default() }
    }

    fn pack(&self, batch: &mut Batch, entry: EntryId, job: &Fields<'_>) {
        let json = if self.1.directory.is_some() { envelope::sidekiq } else { envelope::plain };
        batch.string(itoa::Buffer::new().format(entry.seq));
        batch.string(&json(&self.1.queue, job));
    }

    fn exchange(&self, exchange: Exchange) -> Call<Checked<Report>> {
        Call::Background(Box::pin(run(self.0.clone(), self.1.clone(), exchange)))
    }
}

async fn run(redis: Redis, list: List, exchange: Exchange) -> Result<Checked<Report>> {
    let (epoch, mut pushed, mut full) = (exchange.expected_epoch(), None, None);
    if let Some(batch) = exchange.append {
        match list.push(&redis, epoch, exchange.window, batch).await {
            Err(error) if refused_with(&error, RedisCode::OutOfMemory) => full = Some(error),
            result => pushed = Some(intact!(result?)),
        }
        tracing::trace!(target: "forebay::step", step = "appended");
    }
    let Pushed { last, length } = match pushed {
        Some(pushed) => pushed,
        None => intact!(list.look(&redis, epoch, exchange.replace).await?),
    };
    let recalled = exchange.wanted.map(|wanted| {
        let (finished, withdrawn) =
            wanted.iter().map(|entry| entry.seq).partition(|&seq| seq <= last);
        Recalled { finished, withdrawn, running: Vec::new() }
    });
    let look = Look { last, delivered: last, through: last, listed: length, ..Look::default() };
    Ok(Ok(Report { last, look: Some(look), recalled, full }))
}
