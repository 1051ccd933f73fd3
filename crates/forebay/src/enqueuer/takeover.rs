//! Reads what a leader must know from Postgres: at the start of a term, and as it changes.

use sqlx::Row;

use super::queue::Queue;
use super::term::Term;
use crate::admin::QueueSettings;
use crate::error::Result;

/// The most in-flight rows in one statement.
const PAGE: i64 = 50_000;

impl Term {
    /// Nothing is assumed of Redis: each stream is checked before it is used.
    pub(super) async fn take_over(&mut self) -> Result<()> {
        let session = &mut self.lock.session;
        let row = session.row(session.query(include_str!("sql/origin.sql"))).await?;
        (self.queues, self.places) = Default::default();
        self.last_seq = row.try_get("last_seq")?;
        self.origin = row.try_get("origin")?;
        self.refresh().await?;
        let mut after = i64::MIN;
        while let Some(last) = self.load_in_flight(after).await? {
            after = last;
        }
        Ok(())
    }

    /// Only the leader adds in-flight rows, so pages read at different times miss none.
    async fn load_in_flight(&mut self, after: i64) -> Result<Option<i64>> {
        let session = &mut self.lock.session;
        let groups = session
            .rows(session.query(include_str!("sql/in_flight.sql")).bind(after).bind(PAGE))
            .await?;
        let names: Vec<String> =
            groups.iter().map(|group| group.try_get("queue")).collect::<Result<_, _>>()?;
        self.register(&names).await?;
        let mut last = None;
        for (group, name) in groups.iter().zip(&names) {
            let queue = &mut self.queues[self.places[name.as_str()]];
            let (seqs, epochs): (Vec<i64>, Vec<i64>) =
                (group.try_get("seqs")?, group.try_get("epochs")?);
            let sizes: Vec<i32> = group.try_get("sizes")?;
            last = last.max(seqs.last().copied());
            for ((seq, epoch), size) in seqs.into_iter().zip(epochs).zip(sizes) {
                let list = if epoch == queue.epoch { &mut queue.ledger } else { &mut queue.strays };
                list.push(seq, size.unsigned_abs());
            }
        }
        self.last_seq = self.last_seq.max(last.unwrap_or(0));
        Ok(last)
    }

    /// Makes these queues known, if they are not.
    pub(super) async fn register(&mut self, names: &[String]) -> Result<()> {
        if names.iter().all(|name| self.places.contains_key(name.as_str())) {
            return Ok(());
        }
        let session = &mut self.lock.session;
        let add = session
            .query("INSERT INTO forebay.streams (queue) SELECT unnest($1) ON CONFLICT DO NOTHING");
        session.execute(add.bind(names)).await?;
        self.refresh().await
    }

    /// Reads every queue's settings, and finds the streams that must be sent again.
    pub(super) async fn refresh(&mut self) -> Result<()> {
        let session = &mut self.lock.session;
        for row in session.rows(session.query(include_str!("sql/queues.sql"))).await? {
            let (name, epoch): (&str, i64) = (row.try_get(0)?, row.try_get(1)?);
            let settings =
                QueueSettings::from_columns(row.try_get(3)?, row.try_get(4)?, row.try_get(5)?);
            let place = self.places.get(name).copied().unwrap_or_else(|| {
                let queue = Queue::new(self.backend.stream(name), settings, epoch);
                self.places.insert(queue.stream.queue.clone(), self.queues.len());
                self.queues.push(queue);
                self.queues.len() - 1
            });
            let queue = &mut self.queues[place];
            if std::mem::replace(&mut queue.settings, settings).lease() != settings.lease() {
                queue.feed.look_now();
            }
            // After a failover, a failed job's row may be back in flight though its entry is
            // acknowledged. Settling would lose it, so the whole stream is sent again.
            match row.try_get::<Option<&str>, _>(2)? {
                None => queue.feed.distrust("requested"),
                Some(origin) if origin != self.origin => queue.feed.distrust("new_timeline"),
                Some(_) => {}
            }
        }
        Ok(())
    }
}
