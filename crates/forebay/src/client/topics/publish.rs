//! Publishes events on the caller's transaction.

use std::borrow::Cow;
use std::pin::Pin;

use futures_util::future::BoxFuture;
use serde::Serialize;

use super::NewEvent;
use crate::client::Client;
use crate::client::driver::Connection;
use crate::client::enqueue::{Outbox, Row, Target};
use crate::error::{Error, Result};
use crate::postgres::schema::Schema;

/// One statement carries all of a call's events, so that they are all or nothing even outside a
/// transaction.
const MOST_BYTES: usize = 256 << 20;

/// An event about to be published: set its options, then `.await` it.
#[must_use = "nothing is published until this is awaited"]
pub struct Publish<'a> {
    schema: Schema,
    tx: Target<'a>,
    event: NewEvent,
}

impl Client {
    /// Publishes an event in your transaction, as one job for each subscription that matches it.
    /// It answers with the number of jobs, not counting duplicates under a unique key.
    ///
    /// An event that breaks a limit is refused before anything is sent, so the transaction stays
    /// usable.
    ///
    /// ```
    /// # #[derive(serde::Serialize)] struct OrderPlaced { id: i64 }
    /// # impl forebay::Event for OrderPlaced { const TOPIC: &'static str = "order.placed"; }
    /// # async fn example(pool: sqlx::PgPool) -> Result<(), Box<dyn std::error::Error>> {
    /// let mut tx = pool.begin().await?;
    /// forebay::Client::new().publish(&mut tx, OrderPlaced { id: 7 }).order_key("order:7").await?;
    /// tx.commit().await?;
    /// # Ok(()) }
    /// ```
    pub fn publish<'a>(&self, tx: &'a mut impl Outbox, event: impl Into<NewEvent>) -> Publish<'a> {
        Publish { schema: self.schema.clone(), tx: tx.target(), event: event.into() }
    }

    /// Like [`publish`](Self::publish), for an event that has no Rust type.
    pub fn publish_json<'a>(
        &self,
        tx: &'a mut impl Outbox,
        topic: impl Into<Cow<'static, str>>,
        payload: impl Serialize,
    ) -> Publish<'a> {
        self.publish(tx, NewEvent::json(topic, payload))
    }

    /// Publishes up to 256 MiB of [`Event`](crate::Event)s or [`NewEvent`]s in order, all or none,
    /// and answers with the number of jobs that they made.
    pub fn publish_many<'a>(
        &self,
        tx: &'a mut impl Outbox,
        events: impl IntoIterator<Item: Into<NewEvent>>,
    ) -> Pin<Box<dyn Future<Output = Result<u64>> + Send + 'a>> {
        // Read outside the future, so that the iterator need not be `Send`.
        let events = events.into_iter().map(Into::into);
        match tx.target() {
            Target::Postgres(db) => {
                let (rows, schema) = (check_all(events), self.schema.clone());
                Box::pin(async move { send(&schema, db, &rows?).await })
            }
            #[cfg(feature = "runtime")]
            Target::Memory(memory) => {
                let events: Vec<_> = events.collect();
                Box::pin(async move {
                    check_all(events.iter().cloned())?;
                    memory.topics().publish(&events)
                })
            }
        }
    }
}

impl Publish<'_> {
    event_options!(event);
}

impl<'a> IntoFuture for Publish<'a> {
    type Output = Result<u64>;
    type IntoFuture = BoxFuture<'a, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(async move {
            match self.tx {
                Target::Postgres(db) => send(&self.schema, db, &[self.event.check()?]).await,
                #[cfg(feature = "runtime")]
                Target::Memory(memory) => {
                    self.event.clone().check()?;
                    memory.topics().publish(&[self.event])
                }
            }
        })
    }
}

fn check_all(events: impl Iterator<Item = NewEvent>) -> Result<Vec<Row>> {
    let (mut rows, mut bytes) = (Vec::new(), 0);
    for (index, event) in events.enumerate() {
        let at_index = |error| Error::invalid(format!("event at index {index}: {error}"));
        let row = event.check().map_err(at_index)?;
        bytes += row.bytes();
        if bytes > MOST_BYTES {
            return Err(Error::invalid("one call publishes at most 256 MiB of events"));
        }
        rows.push(row);
    }
    Ok(rows)
}

async fn send(schema: &Schema, mut db: Connection<'_>, rows: &[Row]) -> Result<u64> {
    let column = |field: fn(&Row) -> &str| rows.iter().map(field).collect::<Vec<_>>();
    let query = match rows {
        [] => return Ok(0),
        [Row { kind, payload, extras: None, .. }] => {
            let publish = "SELECT forebay.publish($1, $2::jsonb)::text AS answer";
            db.query(schema, publish).bind(&**kind).bind(&**payload)
        }
        [Row { kind, payload, extras: Some(extras), .. }] => {
            let publish = concat!(
                "WITH event AS (SELECT $1 AS topic, $2 AS payload, $3 AS extras)\n",
                include_str!("publish.sql")
            );
            db.query(schema, publish).bind(&**kind).bind(&**payload).bind(&**extras)
        }
        _ => {
            let publish = concat!(
                "WITH event AS (SELECT unnest($1) AS topic, unnest($2) AS payload, unnest($3) AS extras)\n",
                include_str!("publish.sql")
            );
            db.query(schema, publish)
                .bind(column(|row| &row.kind))
                .bind(column(|row| &row.payload))
                .bind(column(|row| row.extras.as_deref().unwrap_or("{}")))
        }
    };
    query.answer().await
}
