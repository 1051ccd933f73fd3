//! The crate's one error type.

/// Something went wrong in Forebay itself. A job's own failure is a `Failure`.
///
/// Its text is one line that gives the cause, and never holds a password or a payload.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    kind: ErrorKind,
    message: String,
    /// Where the remedy starts in the message, if there is one.
    remedy_at: Option<usize>,
    driver: Option<std::sync::Arc<DriverError>>,
    #[cfg_attr(not(feature = "runtime"), allow(dead_code))]
    redis: Option<RedisCode>,
}

/// The Postgres driver's own error, and the code that the server gave, if it answered.
#[derive(Debug)]
struct DriverError {
    error: Box<dyn std::error::Error + Send + Sync>,
    sqlstate: Option<String>,
}

/// What sort of [`Error`] happened.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// A job, URL or setting was refused. Nothing was changed.
    Invalid,
    /// A server answered, but is not set up for Forebay: a missing migration, a wrong password.
    /// Trying again will not help until someone mends it.
    Setup,
    /// The attempt was taken back or cancelled, so it can no longer complete its job.
    LeaseLost,
    /// Postgres could not be reached, or failed a statement.
    Postgres,
    /// Redis could not be reached, or failed a command.
    Redis,
    /// A search or a count took longer than it was allowed. Nothing was changed.
    TimedOut,
}

/// Why Redis refused a command: the first word of its error reply.
#[derive(Debug, PartialEq)]
#[cfg_attr(not(feature = "runtime"), allow(dead_code))]
pub(crate) enum RedisCode {
    /// `ASK`: the key's slot is migrating, and this one command must go to the given `HOST:PORT`.
    Ask(Box<str>),
    /// `NOAUTH` or `WRONGPASS`.
    BadLogin,
    /// `CLUSTERDOWN`: no node serves the key's slot.
    ClusterDown,
    /// `CROSSSLOT`: the command names keys that may be on different shards.
    CrossSlot,
    /// `MOVED`: the key's slot belongs to the given `HOST:PORT`.
    Moved(Box<str>),
    /// `NOGROUP`: the stream or its consumer group is missing.
    NoGroup,
    /// `NOPERM`: the user's ACL forbids the command or the key.
    NoPermission,
    /// `NOSCRIPT`: the server has not cached the script.
    NoScript,
    /// `READONLY`, `MASTERDOWN` or `NOREPLICAS`: the server is a replica, or has lost its replicas.
    NotPrimary,
    /// `OOM`: the server is at its `maxmemory`.
    OutOfMemory,
    /// `UNBLOCKED`: a blocking read was cut short, as when its stream is deleted.
    Unblocked,
    /// The server lacks the command, or its host has turned it off.
    UnknownCommand,
    /// `WRONGTYPE`: the key holds another type of value.
    WrongType,
    /// Any code that Forebay does not act on.
    Other,
}

/// Stands between the cause and the remedy in an error's text.
pub(crate) const BEFORE_REMEDY: &str = "; ";

pub(crate) type Result<T, E = Error> = std::result::Result<T, E>;

impl Error {
    /// What sort of error this is.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// What went wrong, which is the error's text without its [`remedy`](Self::remedy).
    pub fn summary(&self) -> &str {
        self.remedy_at.map_or(self.message(), |at| &self.message[..at - BEFORE_REMEDY.len()])
    }

    /// What an operator can do about it, where Forebay knows. The error's text ends with this.
    pub fn remedy(&self) -> Option<&str> {
        self.remedy_at.map(|at| &self.message[at..])
    }

    /// The database error behind this one, for callers who retry on serialization failures.
    pub fn as_sqlx(&self) -> Option<&sqlx::Error> {
        self.as_driver()
    }

    /// Like [`as_sqlx`](Self::as_sqlx), for the error type of any driver.
    pub fn as_driver<E: std::error::Error + 'static>(&self) -> Option<&E> {
        self.driver.as_ref()?.error.downcast_ref()
    }

    /// The five-character code, if Postgres itself refused.
    pub fn sqlstate(&self) -> Option<&str> {
        self.driver.as_ref()?.sqlstate.as_deref()
    }

    /// Wraps a driver's error, for [`Outbox::run_statement`](crate::Outbox::run_statement).
    ///
    /// If Postgres refused the statement, `refusal` is its five-character code, which decides the
    /// [`kind`](Self::kind), and its primary message. Leave out the detail, which may quote a row.
    pub fn from_driver(
        error: impl std::error::Error + Send + Sync + 'static,
        refusal: Option<(String, String)>,
    ) -> Self {
        let described = match refusal.as_ref().map(|(code, cause)| (&**code, &**cause)) {
            Some(("3F000" | "42P01" | "42883", cause)) => {
                let missing = format!("Forebay's schema is missing or out of date ({cause})");
                Self::new(ErrorKind::Setup, missing).with_remedy("run `forebay migrate`")
            }
            Some(("42501", cause)) => Self::new(ErrorKind::Setup, format!("Postgres: {cause}"))
                .with_remedy("give this role the grants in the manual"),
            Some(("FB001", cause)) => Self::new(ErrorKind::LeaseLost, cause),
            Some(("FB002", cause)) => Self::new(ErrorKind::Setup, cause),
            Some(("22023", cause)) => Self::invalid(cause),
            Some((_, cause)) => Self::new(ErrorKind::Postgres, format!("Postgres: {cause}")),
            None => Self::new(ErrorKind::Postgres, format!("Postgres: {error}")),
        };
        let driver = DriverError { error: error.into(), sqlstate: refusal.map(|(code, _)| code) };
        Self { driver: Some(driver.into()), ..described }
    }

    pub(crate) fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into(), remedy_at: None, driver: None, redis: None }
    }

    /// Adds what an operator can do about the error to the end of its text.
    pub(crate) fn with_remedy(mut self, remedy: &str) -> Self {
        self.message += BEFORE_REMEDY;
        self.remedy_at = Some(self.message.len());
        self.message += remedy;
        self
    }

    pub(crate) fn no_workflow(id: i64) -> Self {
        Self::invalid(format!(
            "there is no workflow {id}: it was never committed, or is past its retention"
        ))
    }

    #[cfg(feature = "runtime")]
    pub(crate) fn lease_lost(job: i64) -> Self {
        Self::new(ErrorKind::LeaseLost, format!("LeaseLost: this attempt at job {job} has ended"))
    }

    /// Says which of several jobs is invalid.
    pub(crate) fn at_index(self, index: usize) -> Self {
        Self::invalid(format!("job at index {index}: {self}"))
    }

    pub(crate) fn invalid(message: impl Into<String>) -> Self {
        Self::new(ErrorKind::Invalid, message)
    }

    #[cfg(feature = "runtime")]
    pub(crate) fn with_redis_code(self, code: RedisCode) -> Self {
        Self { redis: Some(code), ..self }
    }

    /// The code, if Redis itself refused.
    #[cfg(feature = "runtime")]
    pub(crate) fn redis_code(&self) -> Option<&RedisCode> {
        self.redis.as_ref()
    }

    /// Copies an error of Postgres, for each of several callers whose requests failed together.
    #[cfg(feature = "runtime")]
    pub(crate) fn share(&self) -> Self {
        Self { message: self.message.clone(), driver: self.driver.clone(), redis: None, ..*self }
    }

    pub(crate) fn message(&self) -> &str {
        &self.message
    }
}

/// The code and the message, if Postgres itself refused.
pub(crate) fn sqlx_refusal(error: &sqlx::Error) -> Option<(String, String)> {
    let error = error.as_database_error()?;
    Some((error.code()?.into(), error.message().into()))
}

impl From<sqlx::Error> for Error {
    fn from(error: sqlx::Error) -> Self {
        let refusal = sqlx_refusal(&error);
        Self::from_driver(error, refusal)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_remedy_is_found_whatever_the_cause_says() {
        let error = Error::invalid("a; b");
        assert_eq!((error.summary(), error.remedy()), ("a; b", None));
        let error = error.with_remedy("c; d");
        assert_eq!((error.summary(), error.remedy()), ("a; b", Some("c; d")));
        assert_eq!(error.to_string(), "a; b; c; d");
    }
}
