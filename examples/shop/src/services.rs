//! What the shop's handlers share.

use hyper_util::client::legacy::Client as Http;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::TokioExecutor;
use sqlx::PgPool;

pub(crate) struct Services {
    pub(crate) pool: PgPool,
    pub(crate) http: Http<HttpConnector, String>,
    pub(crate) webhook_url: String,
}

impl Services {
    pub(crate) fn new(pool: PgPool, webhook_url: String) -> Self {
        Self { pool, http: Http::builder(TokioExecutor::new()).build_http(), webhook_url }
    }
}
