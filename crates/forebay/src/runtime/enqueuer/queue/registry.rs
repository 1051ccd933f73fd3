//! Every queue that the leader knows, with its settings as Postgres last gave them.

use std::collections::BTreeMap;
use std::ops::Bound::{Excluded, Unbounded};
use std::ops::{Deref, DerefMut};
use std::sync::Arc;
use std::time::Duration;

use sqlx::Row;
use sqlx::postgres::PgRow;
use tokio::time::Instant;

use super::list::QueueList;
use super::state::{Epoch, Queue, RESTARTED, TIMELINE_CHANGED};
use crate::client::admin::QueueSettings;
use crate::error::{Error, ErrorKind, Result};
use crate::runtime::delivery::outlets::{Outlets, Route};
use crate::runtime::enqueuer::flow::{Rule, Rules};
use crate::runtime::enqueuer::session::{BATCH_BYTES, LeaderSession};
use crate::runtime::postgres::identity::Identity;
use crate::runtime::postgres::session::Session;

/// The time between two reads of the settings: so much for each queue, and its lower and upper limits.
const REFRESH_EVERY: (Duration, Duration, Duration) =
    (Duration::from_millis(25), Duration::from_secs(1), Duration::from_secs(5));
/// A long pause is read again this often, since it ends by the database's clock, which may be corrected.
const PAUSE_CHECK_EVERY: Duration = Duration::from_secs(60);
/// The most bytes of batches in memory, over all queues, before no more are made.
const BATCH_MEMORY: usize = 8 << 20;

/// When a queue is deleted, the leader starts over with a new list.
pub(crate) struct Queues {
    list: QueueList,
    /// By name: each queue's index, and the revision of the limits that it has.
    by_name: BTreeMap<Arc<str>, (usize, i64)>,
    pub(crate) outlets: Outlets,
    /// The queues whose route is new to this leader, so that their old stream may have to go.
    pub(crate) rerouted: Vec<usize>,
    /// The queues that an operator has asked to delete.
    pub(crate) to_delete: Vec<usize>,
    is_woken: bool,
}

impl Queues {
    pub(crate) fn new(outlets: Outlets) -> Self {
        let (list, by_name, rerouted, to_delete, is_woken) = Default::default();
        Self { list, by_name, outlets, rerouted, to_delete, is_woken }
    }

    pub(crate) fn index_of(&self, name: &str) -> Option<usize> {
        self.by_name.get(name).map(|(index, _)| *index)
    }

    /// The names that come after this one, in order.
    pub(crate) fn names_after(&self, name: &str) -> impl Iterator<Item = &Arc<str>> {
        self.by_name.range::<str, _>((Excluded(name), Unbounded)).map(|(name, _)| name)
    }

    /// Makes these queues active, so that they are scanned if they may have new jobs.
    pub(crate) fn activate_named(&mut self, names: &[impl AsRef<str>]) {
        for (index, _) in names.iter().filter_map(|name| self.by_name.get(name.as_ref())) {
            self.list.activate(*index);
        }
    }

    pub(crate) fn has_jobs_in_flight(&self) -> bool {
        self.active().any(|queue| !queue.in_flight.current.is_empty())
    }

    /// Whether there is memory for another batch.
    pub(crate) fn can_batch(&self) -> bool {
        self.active().map(|queue| queue.outlet_state.bytes()).sum::<usize>() < BATCH_MEMORY
    }

    /// The bytes of jobs that one batch should have, going by the slower of the links that it crosses.
    pub(crate) fn batch_bytes(&self, db: &LeaderSession) -> u64 {
        let bytes = db.speed.batch_bytes(BATCH_BYTES);
        self.outlets.speed().map_or(bytes, |speed| speed.batch_bytes(bytes))
    }

    /// There may be new jobs. Producers notify the leader of theirs, but its own writes do not.
    pub(crate) fn wake(&mut self) {
        self.list.wake();
        self.is_woken = true;
    }

    /// Whether [`wake`](Self::wake) was called since the last call of this.
    pub(crate) fn take_woken(&mut self) -> bool {
        std::mem::take(&mut self.is_woken)
    }

    /// Gives a queue the epoch of this number, which Postgres has committed, with its next route.
    pub(crate) fn begin_epoch(&mut self, index: usize, number: i64) {
        let queue = &mut self.list[index];
        self.rerouted.extend(queue.is_switching().then_some(index));
        let route = queue.next_route().clone();
        queue.begin(Epoch { number, outlet: self.outlets.open(&queue.name, &route), route });
    }

    /// Makes these queues known, if they are not, and returns their indexes.
    pub(crate) async fn register(
        &mut self,
        db: &mut LeaderSession,
        names: &[String],
    ) -> Result<Vec<usize>> {
        if names.iter().any(|name| self.index_of(name).is_none()) {
            // If the tables have just been emptied, the new queue must not begin in the old origin.
            db.confirm_now().await?;
            let add = db.query(
                "INSERT INTO forebay.streams (queue) SELECT unnest($1) ON CONFLICT DO NOTHING",
            );
            db.execute(add.bind(names)).await?;
            self.refresh(db).await?;
        }
        Ok(names.iter().map(|name| self.by_name[name.as_str()].0).collect())
    }

    pub(crate) fn refresh_every(&self) -> Duration {
        (REFRESH_EVERY.0 * self.all().len() as u32).clamp(REFRESH_EVERY.1, REFRESH_EVERY.2)
    }

    /// When the first timed pause may have ended, so that the settings must be read again.
    pub(crate) fn pause_ends_at(&self) -> Option<Instant> {
        self.active().filter_map(|queue| queue.flow.usage.rules.pause_ends_at).min()
    }

    /// Makes the leader step down if a queue's epoch is gone from Postgres, as after a test runner has
    /// emptied the tables. The next leader starts from what they hold now.
    fn check_epochs(&self, rows: &[PgRow]) -> Result<()> {
        let mut missing = Vec::from_iter(self.all().iter().map(|queue| queue.epoch.number != 0));
        for row in rows {
            if let Some(index) = self.index_of(row.try_get("queue")?) {
                missing[index] &= row.try_get::<i64, _>("epoch")? == 0;
            }
        }
        match missing.contains(&true) {
            true => Err(Error::new(ErrorKind::Postgres, "Forebay's tables have been emptied")),
            false => Ok(()),
        }
    }

    /// Reads every queue's settings, and finds the outlets whose jobs must be sent again.
    pub(crate) async fn refresh(&mut self, db: &mut LeaderSession) -> Result<()> {
        let all = db.query(include_str!("sql/queues.sql"));
        let rows = db.rows(all).await?;
        self.check_epochs(&rows)?;
        self.to_delete.clear();
        for row in rows {
            let (name, revision): (&str, i64) = (row.try_get("queue")?, row.try_get("revision")?);
            let (settings, current) =
                (QueueSettings::from_row(&row)?, route(&row, "epoch_delivery", "epoch_list_key")?);
            let chosen = route(&row, "chosen_delivery", "list_key")?.or(current.clone());
            let chosen = chosen.unwrap_or_else(|| self.outlets.usual.clone());
            if !self.by_name.contains_key(name) {
                let (name, route): (Arc<str>, _) = (name.into(), current.unwrap_or(chosen.clone()));
                let epoch = Epoch {
                    number: row.try_get("epoch")?,
                    outlet: self.outlets.open(&name, &route),
                    route,
                };
                let mut queue = Queue::new(name.clone(), settings.clone(), epoch);
                // A new queue is known only once its rules are, or jobs could slip past them.
                if revision != 0 {
                    adopt_rules(db, &mut queue).await?;
                    read_marks(db, &mut queue).await?;
                }
                self.by_name.insert(name, (self.all().len(), revision));
                self.rerouted.push(self.all().len());
                self.list.push(queue);
            }
            let (index, known_revision) = self.by_name.get_mut(name).expect("it was just added");
            let queue = &mut self.list[*index];
            self.to_delete.extend(row.try_get::<bool, _>("deleting")?.then_some(*index));
            if *known_revision != revision {
                adopt_rules(db, queue).await?;
                *known_revision = revision;
            } else if queue.flow.usage.rules.pause_ends_at.is_some_and(|at| at <= Instant::now()) {
                read_rules(db, queue).await?;
            }
            queue.flow.usage.shrink(Instant::now());
            queue.flow.lanes.shrink();
            queue.flow.replan();
            if queue.settings.lease() != settings.lease() {
                queue.outlet_state.look_now();
            }
            queue.settings = settings;
            queue.set_route(chosen);
            // After a failover or a restore, a failed job's row may be back in flight though its
            // entry is acknowledged. Settling would lose it, so the whole stream is sent again.
            let Identity { origin, boot } = &db.identity;
            match (
                row.try_get::<Option<&str>, _>("origin")?,
                row.try_get::<Option<&str>, _>("boot")?,
            ) {
                (None, _) => queue.outlet_state.distrust("requested"),
                (Some(found), _) if found != origin => {
                    queue.outlet_state.distrust(TIMELINE_CHANGED)
                }
                (_, found) if found != Some(boot) => queue.outlet_state.distrust(RESTARTED),
                _ => {}
            }
        }
        Ok(())
    }
}

impl Deref for Queues {
    type Target = QueueList;

    fn deref(&self) -> &QueueList {
        &self.list
    }
}

impl DerefMut for Queues {
    fn deref_mut(&mut self) -> &mut QueueList {
        &mut self.list
    }
}

/// The route in these two columns, unless the first is NULL.
fn route(row: &PgRow, delivery: &str, list_key: &str) -> Result<Option<Route>> {
    let route =
        |name: &str| Ok(Route { delivery: name.parse()?, list_key: row.try_get(list_key)? });
    row.try_get::<Option<&str>, _>(delivery)?.map(route).transpose()
}

/// Reads rules that are new to this leader, and wants back the unread jobs that they might hold.
async fn adopt_rules(session: &mut Session, queue: &mut Queue) -> Result<()> {
    read_rules(session, queue).await?;
    if queue.flow.usage.has_rules() {
        queue.recall_unread();
    }
    Ok(())
}

async fn read_rules(session: &mut Session, queue: &mut Queue) -> Result<()> {
    let (mut rules, query) = (Rules::default(), session.query(include_str!("sql/rules.sql")));
    for row in session.rows(query.bind(&*queue.name)).await? {
        let concurrency = row.try_get::<Option<i32>, _>("concurrency")?.map(|jobs| jobs as usize);
        rules.set(
            row.try_get("tenant")?,
            Rule { concurrency, rate: row.try_get("rate")?, paused: row.try_get("paused")? },
        );
        let left = row.try_get::<Option<f64>, _>("seconds_left")?.map(Duration::from_secs_f64);
        let ends_at = left.map(|left| Instant::now() + left.min(PAUSE_CHECK_EVERY));
        rules.pause_ends_at = rules.pause_ends_at.into_iter().chain(ends_at).min();
    }
    queue.flow.usage.rules = rules;
    Ok(())
}

/// Learns when the last leader sent a job under each slow rate.
async fn read_marks(session: &mut Session, queue: &mut Queue) -> Result<()> {
    if queue.flow.usage.has_rules() {
        let marks = include_str!("sql/marks.sql");
        for row in session.rows(session.query(marks).bind(&*queue.name)).await? {
            queue.flow.usage.mark(row.try_get(0)?, row.try_get(1)?, Instant::now());
        }
    }
    Ok(())
}
