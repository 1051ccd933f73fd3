//! The dashboard: a page, and the JSON that it reads.

mod access;
mod answers;
mod assets;
mod changes;
mod dead;
mod figures;
mod history;
mod jobs;
mod link;
mod listings;
mod queues;
mod reads;
mod refusal;
mod sampler;
mod workflows;

use std::convert::Infallible;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use axum::Router;
use axum::extract::{DefaultBodyLimit, Request, State};
use axum::http::{HeaderValue, StatusCode};
use axum::middleware::{Next, from_fn_with_state};
use axum::response::{IntoResponse, Response};
use forebay::{Backend, Database, Inspector};
use tokio::net::TcpListener;

use self::access::Access;
pub(crate) use self::access::Flags;
use self::answers::Answers;
use self::link::Link;
use self::refusal::Refusal;
use self::sampler::Sampler;
use crate::http::connections;

const BODY_BYTES: usize = 32 << 10;
/// Enough to wait for a turn at Postgres, and then for Postgres.
const CONNECTION_LIFE: Duration = Duration::from_secs(28);

const HEADERS: [(&str, &str); 5] = [
    (
        "content-security-policy",
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
         connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
         require-trusted-types-for 'script'; trusted-types 'none'",
    ),
    ("cache-control", "no-store"),
    ("cross-origin-resource-policy", "same-origin"),
    ("referrer-policy", "same-origin"),
    ("x-content-type-options", "nosniff"),
];

pub(crate) struct Dashboard {
    socket: TcpListener,
    address: SocketAddr,
    access: Access,
}

/// What all requests share. With the sampler's, that makes three connections at most, and a slow
/// search holds up neither the overview nor a change.
struct Shared {
    access: Access,
    schema: String,
    inspector: Inspector,
    sampler: Sampler,
    answers: Answers,
    reading: Link,
    writing: Link,
}

type App = State<Arc<Shared>>;

impl Dashboard {
    /// `flag` names the option that gave the address, for errors.
    pub(crate) async fn bind(address: SocketAddr, flag: &str, flags: Flags) -> Result<Self> {
        let access = Access::new(flags, address)?;
        let (socket, address) = connections::bind(address, flag).await?;
        Ok(Self { socket, address, access })
    }

    pub(crate) fn address(&self) -> SocketAddr {
        self.address
    }

    /// The link that opens it. It carries a generated token, so it must not be logged. A browser
    /// sends no server what follows the `#`.
    pub(crate) fn url(&self) -> String {
        match self.access.generated_token() {
            Some(token) => format!("http://{}/#token={token}", self.address),
            None => format!("http://{}", self.address),
        }
    }

    /// Answers until it is dropped.
    pub(crate) async fn serve(self, database: Database, backend: &Backend) -> Result<Infallible> {
        let inspector = Inspector::new(backend)?;
        let shared = Arc::new(Shared {
            sampler: Sampler::new(database.clone(), inspector.clone()),
            access: self.access,
            schema: database.client().schema().into(),
            inspector,
            answers: Answers::default(),
            reading: Link::new(database.clone()),
            writing: Link::new(database),
        });
        tokio::select! {
            never = connections::serve(self.socket, routes(&shared), CONNECTION_LIFE) => Ok(never),
            never = shared.sampler.run() => Ok(never),
        }
    }
}

fn routes(shared: &Arc<Shared>) -> Router {
    let api = reads::routes()
        .merge(dead::routes())
        .merge(jobs::routes())
        .merge(listings::routes())
        .merge(queues::routes())
        .merge(workflows::routes())
        .layer(DefaultBodyLimit::max(BODY_BYTES))
        .layer(from_fn_with_state(shared.clone(), guard_call))
        .with_state(shared.clone());
    assets::routes()
        .nest("/api", api)
        .fallback(async || Refusal::not_found("the dashboard is at /"))
        .layer(from_fn_with_state(shared.clone(), guard_all))
}

async fn guard_all(State(app): App, request: Request, next: Next) -> Response {
    let mut response = match app.access.check_host(request.headers()) {
        Ok(()) => next.run(request).await,
        Err(refusal) => refusal.into_response(),
    };
    for (name, value) in HEADERS {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}

async fn guard_call(State(app): App, request: Request, next: Next) -> Result<Response, Refusal> {
    app.access.check_call(request.method(), request.headers())?;
    if request.method().is_safe() {
        return Ok(next.run(request).await);
    }
    // A change goes on if its tab is closed, so that what was committed is also logged.
    let failed = |_| Refusal::new(StatusCode::INTERNAL_SERVER_ERROR, "the change broke off");
    tokio::spawn(next.run(request)).await.map_err(failed)
}
