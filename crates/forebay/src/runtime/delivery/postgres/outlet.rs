//! The table `leases` as the leader's outlet.
//!
//! The move into flight has already put the jobs on offer, in the same statement, so no crash can
//! part the two and there is nothing to append.

use std::sync::Arc;

use sqlx::Row;

use crate::error::Result;
use crate::runtime::delivery::attempts::LEASE_EXPIRED;
use crate::runtime::delivery::outlet::{
    Broken, Call, Capabilities, Checked, Exchange, Expired, Look, Outlet, Recalled, Report,
    SessionCall, Wanted,
};
use crate::runtime::delivery::reclaim::{SILENCE, announce};
use crate::runtime::postgres::session::Session;

/// It holds the queue's name.
pub(crate) struct LeaseOutlet(pub(crate) Arc<str>);

impl Outlet for LeaseOutlet {
    fn capabilities(&self) -> Capabilities {
        Capabilities { is_offered_by_move: true, ..Capabilities::default() }
    }

    fn exchange(&self, exchange: Exchange) -> Call<Checked<Report>> {
        let queue = self.0.clone();
        Call::OnSession(Box::new(|session| Box::pin(run(session, queue, exchange))))
    }

    fn reclaim(&self, Expired { seqs: (first, last), .. }: Expired) -> Option<Call<usize>> {
        let queue = self.0.clone();
        Some(Call::OnSession(Box::new(move |session| {
            Box::pin(async move {
                let expire =
                    session.query("SELECT forebay.expire_leases($1, $2, $3, $4)").bind(&*queue);
                let expire = expire.bind(first).bind(last).bind(LEASE_EXPIRED.message());
                let jobs = session.row(expire).await?.try_get::<i64, _>(0)? as usize;
                announce(&queue, jobs);
                Ok(jobs)
            })
        })))
    }

    fn forget(&self, seqs: &[i64]) -> Option<SessionCall<()>> {
        let (queue, seqs) = (self.0.clone(), seqs.to_vec());
        Some(Box::new(|session| {
            Box::pin(async move {
                let delete = session.query(include_str!("sql/forget.sql")).bind(&*queue).bind(seqs);
                session.execute(delete).await.map(drop)
            })
        }))
    }
}

async fn run(
    session: &mut Session,
    queue: Arc<str>,
    exchange: Exchange,
) -> Result<Checked<Report>> {
    if exchange.is_distrusted {
        // Leases are kept with the jobs, so a restore cannot part an acknowledgement from the
        // failure that came before it.
        let last_look = Some(look(session, &queue, &exchange).await?.into());
        return Ok(Err(Broken { last_look, ..Broken::default() }));
    }
    let mut report = Report { last: exchange.last, ..Report::default() };
    if exchange.is_first {
        session.execute(session.query(include_str!("sql/orphans.sql")).bind(&*queue)).await?;
    }
    if let Some(wanted) = &exchange.wanted {
        report.recalled = Some(withdraw(session, &queue, wanted).await?);
    }
    if exchange.look || report.recalled.is_some() {
        report.look = Some(look(session, &queue, &exchange).await?);
    }
    Ok(Ok(report))
}

async fn look(session: &mut Session, queue: &str, exchange: &Exchange) -> Result<Look> {
    let (last, (firsts, lasts)) = (exchange.last, &exchange.in_flight);
    let read_to = exchange.horizon.max(firsts.first().map_or(last, |first| first - 1));
    let look = session.query(include_str!("sql/look.sql")).bind(queue).bind(firsts).bind(lasts);
    let row = session.row(look.bind(read_to).bind(SILENCE)).await?;
    let delivered = row.try_get::<Option<i64>, _>("first_offer")?.map_or(last, |seq| seq - 1);
    let mut pending = row.try_get::<Option<Vec<i64>>, _>("pending")?.unwrap_or_default();
    pending.sort_unstable();
    let (stale, workers) = (row.try_get("stale")?, row.try_get::<i64, _>("workers")? as usize);
    Ok(Look { last, delivered, through: delivered, pending, stale, workers, ..Look::default() })
}

async fn withdraw(session: &mut Session, queue: &str, wanted: &[Wanted]) -> Result<Recalled> {
    let (seqs, cancelled): (Vec<_>, Vec<_>) =
        wanted.iter().map(|entry| (entry.seq, entry.cancelled)).unzip();
    let withdraw = session.query(include_str!("sql/withdraw_offers.sql")).bind(queue);
    let row = session.row(withdraw.bind(&seqs).bind(cancelled)).await?;
    let (withdrawn, running): (Vec<i64>, Vec<i64>) = (row.try_get(0)?, row.try_get(1)?);
    let is_gone = |seq: &i64| withdrawn.binary_search(seq).or(running.binary_search(seq)).is_err();
    let finished = seqs.into_iter().filter(is_gone).collect();
    Ok(Recalled { withdrawn, running, finished })
}
