//! One connection to one server. The only module that knows the `fred` crate.
//!
//! fred's reconnecting, cluster routing and Sentinel client stay off: the first sends commands
//! twice, and the others wait on a server that is unreachable while the rest would answer.

use std::sync::atomic::{AtomicBool, Ordering};

use bytes::Bytes;
use fred::prelude::{
    Client, ClientLike, Config, ConnectionConfig, Server, ServerConfig, TcpConfig, TlsConnector,
    Value,
};
use fred::types::{ClusterHash, CustomCommand, Resp3Frame};
use tokio::time::{Instant, timeout_at};
use tokio_util::task::AbortOnDropHandle;

use super::deployment::{Address, Deployment, Login};
use super::{Reply, refusal, refused_with, unreachable};
use crate::error::{Error, ErrorKind, Result};

/// The server is a replica now, or is cut off from its replicas. A new connection asks again where
/// the primary is.
const DEPOSED: [&str; 3] = ["READONLY", "MASTERDOWN", "NOREPLICAS"];

pub(super) struct Connection {
    address: Address,
    client: Client,
    /// Owns the socket. Dropping a fred client alone would not close it.
    task: AbortOnDropHandle<Result<(), fred::error::Error>>,
    closed: AtomicBool,
}

impl Connection {
    pub(super) async fn open(
        deployment: &Deployment,
        address: &Address,
        deadline: Instant,
    ) -> Result<Self> {
        Self::open_as(&deployment.login, deployment, address, deadline).await
    }

    pub(super) async fn open_as(
        login: &Login,
        deployment: &Deployment,
        address: &Address,
        deadline: Instant,
    ) -> Result<Self> {
        // fred's own timeouts are longer than any deadline.
        let settings = ConnectionConfig {
            max_command_attempts: 1,
            disable_cluster_health_check: true,
            tcp: TcpConfig { nodelay: Some(true), ..TcpConfig::default() },
            ..ConnectionConfig::default()
        };
        let client = Client::new(config(login, deployment, address), None, Some(settings), None);
        let mut task = AbortOnDropHandle::new(client.connect());
        // Queued until the handshake is done. If that fails, the task ends and says why.
        let ping = client.custom_raw::<Value>(custom("PING"), Vec::new());
        let failure = tokio::select! {
            biased;
            ended = &mut task => ended.ok().and_then(Result::err),
            answer = timeout_at(deadline, ping) => match answer {
                Ok(Ok(frame)) => {
                    reply(frame)?;
                    return Ok(Self { address: address.clone(), client, task, closed: AtomicBool::new(false) });
                }
                Ok(Err(error)) => Some(error),
                Err(_) => None,
            },
        };
        Err(failure
            .map_or_else(|| unreachable(address, "no answer"), |error| link_error(address, &error)))
    }

    pub(super) fn is_open(&self) -> bool {
        !self.closed.load(Ordering::Relaxed) && !self.task.is_finished()
    }

    pub(super) async fn call(
        &self,
        command: &'static str,
        args: Vec<Bytes>,
        deadline: Instant,
    ) -> Result<Reply> {
        let args: Vec<Value> = args.into_iter().map(Value::Bytes).collect();
        let error = match timeout_at(deadline, self.client.custom_raw(custom(command), args)).await
        {
            Ok(Ok(frame)) => match reply(frame) {
                Err(error) if DEPOSED.iter().any(|code| refused_with(&error, code)) => error,
                answer => return answer,
            },
            Ok(Err(error)) => link_error(&self.address, &error),
            Err(_) => unreachable(&self.address, "no answer"),
        };
        self.closed.store(true, Ordering::Relaxed);
        self.task.abort();
        Err(error)
    }
}

fn config(login: &Login, deployment: &Deployment, address: &Address) -> Config {
    Config {
        server: ServerConfig::Centralized { server: Server::new(&*address.host, address.port) },
        username: login.username.clone(),
        password: login.password.clone(),
        database: login.database,
        tls: deployment.tls.clone().map(|tls| TlsConnector::from(tls).into()),
        ..Config::default()
    }
}

fn custom(command: &'static str) -> CustomCommand {
    CustomCommand::new_static(command, ClusterHash::Random, false)
}

fn link_error(address: &Address, error: &fred::error::Error) -> Error {
    // fred passes on only the `Debug` text of a failed handshake.
    if let Some((_, fault)) = error.details().split_once("InvalidCertificate(") {
        let fault = fault.split(|c: char| !c.is_alphanumeric()).next().unwrap_or(fault);
        let remedy = "name its authority with sslrootcert, and use a host name that it covers";
        let message =
            format!("the certificate of Redis at {address} is refused ({fault}); {remedy}");
        return Error::new(ErrorKind::Setup, message);
    }
    match error.details() {
        why if why.starts_with("NOAUTH") || why.starts_with("WRONGPASS") => refusal(why),
        why if error.is_canceled() || why.is_empty() => {
            unreachable(address, "the connection closed")
        }
        // fred gives an I/O error as its `Debug` form.
        why => unreachable(
            address,
            why.split_once("message: \"")
                .map_or(why, |(_, text)| text.trim_end_matches(['"', ' ', '}'])),
        ),
    }
}

/// fred presents RESP2 replies as RESP3 frames, so only these few kinds occur.
fn reply(frame: Resp3Frame) -> Result<Reply> {
    Ok(match frame {
        Resp3Frame::BlobString { data, .. } | Resp3Frame::SimpleString { data, .. } => {
            Reply::Bytes(data)
        }
        Resp3Frame::Number { data, .. } => Reply::Integer(data),
        Resp3Frame::Array { data, .. } => {
            Reply::List(data.into_iter().map(reply).collect::<Result<_>>()?)
        }
        Resp3Frame::SimpleError { data, .. } => return Err(refusal(&data)),
        _ => Reply::Nil,
    })
}

pub(super) fn script_hash(text: &str) -> Bytes {
    fred::util::sha1_hash(text).into()
}

pub(super) fn slot(key: &[u8]) -> u16 {
    fred::util::redis_keyslot(key)
}
