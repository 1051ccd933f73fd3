//! The one place that knows which deliveries there are, on the leader's side.

use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;

use super::attempts::FailureRecorder;
use super::list::List;
use super::list::outlet::ListOutlet;
use super::outlet::Outlet;
use super::postgres::outlet::LeaseOutlet;
use super::stream::outlet::StreamOutlet;
use super::stream::{Stream, retire};
use crate::client::admin::Delivery;
use crate::error::Result;
use crate::runtime::link_speed::LinkSpeed;
use crate::runtime::postgres::identity::Identity;
use crate::runtime::postgres::lazy_connection::LazyConnection;
use crate::runtime::redis::Redis;
use crate::runtime::servers::Servers;

/// The settings that choose a queue's outlet.
#[derive(Clone, PartialEq)]
pub(crate) struct Route {
    pub(crate) delivery: Delivery,
    pub(crate) list_key: Option<String>,
}

impl Route {
    pub(crate) fn needs_redis(&self) -> bool {
        needs_redis(self.delivery.name())
    }
}

/// Whether the delivery of this name needs Redis. One that this program does not know may.
pub(crate) fn needs_redis(delivery: &str) -> bool {
    delivery != Delivery::Postgres.name()
}

/// Opens outlets, all of which share one leader's connections.
pub(crate) struct Outlets {
    servers: Servers,
    redis: Option<Redis>,
    attempts: Arc<FailureRecorder>,
    /// The route of a new queue that has none set.
    pub(crate) usual: Route,
}

impl Outlets {
    pub(crate) fn new(servers: &Servers, delivery: Option<Delivery>) -> Self {
        let ([reclaimer], redis) = (LazyConnection::group(&servers.database), servers.redis());
        let usual = if redis.is_some() { Delivery::Stream } else { Delivery::Postgres };
        let usual = Route { delivery: delivery.unwrap_or(usual), list_key: None };
        Self {
            servers: servers.clone(),
            redis,
            attempts: FailureRecorder::new(reclaimer).into(),
            usual,
        }
    }

    /// `None` if the route needs a Redis, and this enqueuer has none.
    pub(crate) fn open(&self, queue: &Arc<str>, route: &Route) -> Option<Box<dyn Outlet>> {
        let (redis, key) = (self.redis.clone(), route.list_key.as_deref());
        Some(match route.delivery {
            Delivery::Postgres => Box::new(LeaseOutlet(queue.clone())),
            Delivery::Stream => Box::new(StreamOutlet {
                redis: redis?,
                stream: Stream::new(&self.servers, queue),
                attempts: self.attempts.clone(),
            }),
            list @ (Delivery::List | Delivery::Sidekiq) => {
                Box::new(ListOutlet(redis?, List::new(&self.servers.prefix, queue, list, key)))
            }
        })
    }

    /// Removes the stream that a queue may have left behind when it took this route, in this epoch.
    /// Workers take the end of a stream as their sign to ask Postgres. With a `feeder`, any other
    /// database's stream is left alone.
    pub(crate) fn retire(
        &self,
        queue: &str,
        (route, epoch): (&Route, i64),
        feeder: Option<Identity>,
    ) -> Option<BoxFuture<'static, Result<()>>> {
        let redis =
            self.redis.clone().filter(|_| epoch > 0 && route.delivery != Delivery::Stream)?;
        let stream = Stream::new(&self.servers, queue);
        Some(async move { retire(&redis, &stream, epoch, feeder.as_ref()).await.map(drop) }.boxed())
    }

    /// The speed of the link that batches leave by, if they need one.
    pub(crate) fn speed(&self) -> Option<LinkSpeed> {
        self.redis.as_ref().map(|redis| redis.speed().clone())
    }
}
