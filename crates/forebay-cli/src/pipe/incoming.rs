//! The messages that the application sends. No error here quotes a line, which may hold a payload.

use std::fmt;
use std::time::Duration;

use anyhow::Result;
use forebay::{Backoff, KindPolicy};
use serde::Deserialize;
use serde::de::{DeserializeOwned, Deserializer, Visitor};

use crate::exit::usage;

/// The version of the protocol.
pub(super) const VERSION: u64 = 1;

#[derive(Debug, thiserror::Error)]
#[error("the application broke the pipe protocol: {0}")]
pub(super) struct ProtocolError(pub(super) String);

#[derive(Deserialize)]
pub(super) struct Hello {
    pub(super) kinds: Vec<Kind>,
    pub(super) fallback: Option<bool>,
    pub(super) pid: Option<i32>,
}

impl Hello {
    pub(super) fn parse(line: &[u8]) -> Result<Self, String> {
        // Another version may have other fields, so these two are read on their own first.
        #[derive(Deserialize)]
        struct Opening {
            r#type: String,
            version: Option<u64>,
        }
        let opening: Opening = decode(line)?;
        match (opening.r#type.as_str(), required(opening.version, "version")) {
            ("hello", Ok(VERSION)) => decode(line),
            ("hello", version) => {
                Err(format!("it asks for version {}, but this forebay speaks {VERSION}", version?))
            }
            _ => Err("the first message must be hello".into()),
        }
    }
}

/// A kind that the application handles, and the policy that it declares.
#[derive(Deserialize)]
pub(super) struct Kind {
    pub(super) kind: String,
    max_attempts: Option<u32>,
    timeout_ms: Option<Milliseconds>,
    backoff_ms: Option<Milliseconds>,
    backoff_factor: Option<f64>,
    max_backoff_ms: Option<Milliseconds>,
}

impl Kind {
    pub(super) fn policy(&self) -> Result<KindPolicy> {
        let mut policy = KindPolicy::new();
        if let Some(attempts) = self.max_attempts {
            policy = policy.max_attempts(attempts);
        }
        if let Some(timeout) = self.timeout_ms {
            policy = policy.timeout(timeout.0);
        }
        Ok(self.backoff()?.map_or(policy, |backoff| policy.backoff(backoff)))
    }

    fn backoff(&self) -> Result<Option<Backoff>> {
        let Some(first) = self.backoff_ms else {
            return match (self.backoff_factor, self.max_backoff_ms) {
                (None, None) => Ok(None),
                _ => Err(usage("backoff_factor and max_backoff_ms need backoff_ms")),
            };
        };
        let backoff = Backoff::new(first.0);
        let backoff = self.backoff_factor.map_or(backoff, |factor| backoff.factor(factor));
        Ok(Some(self.max_backoff_ms.map_or(backoff, |longest| backoff.max(longest.0))))
    }
}

/// Any message after the greeting. `job` is the `ref` of the protocol.
pub(super) enum Message {
    Outcome { job: u64, outcome: Outcome },
    Request { job: u64, number: Option<u64>, request: Request },
    Stop,
}

#[derive(Clone)]
pub(super) enum Outcome {
    Done { output: Option<Vec<u8>> },
    Committed,
    Retry(String, Option<Duration>),
    Permanent(String),
    Snooze(Duration),
    PauseTenant(Duration),
    PauseQueue(Duration),
    Lost(String),
}

pub(super) enum Request {
    Progress(Vec<u8>),
    Workflow,
    Dependencies,
}

/// The fields of all messages together. A tagged enum would have serde copy each line first.
#[derive(Deserialize)]
struct Fields {
    r#type: Type,
    r#ref: Option<u64>,
    request: Option<u64>,
    delay_ms: Option<Milliseconds>,
    error: Option<Text>,
    output: Option<Text>,
    progress: Option<Text>,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Type {
    Done,
    Committed,
    Retry,
    Permanent,
    Snooze,
    PauseTenant,
    PauseQueue,
    Lost,
    Progress,
    Workflow,
    Dependencies,
    Stop,
}

impl Message {
    pub(super) fn parse(line: &[u8]) -> Result<Self, String> {
        let fields: Fields = decode(line)?;
        let job = || required(fields.r#ref, "ref");
        let outcome = |outcome| Ok(Self::Outcome { job: job()?, outcome });
        let request = |request| Ok(Self::Request { job: job()?, number: fields.request, request });
        let error = || required(fields.error.as_ref().map(Text::to_string_lossy), "error");
        let given_delay = fields.delay_ms.map(|delay| delay.0);
        let delay = || required(given_delay, "delay_ms");
        match fields.r#type {
            Type::Done => outcome(Outcome::Done { output: fields.output.map(|json| json.0) }),
            Type::Committed => outcome(Outcome::Committed),
            Type::Retry => outcome(Outcome::Retry(error()?, given_delay)),
            Type::Permanent => outcome(Outcome::Permanent(error()?)),
            Type::Snooze => outcome(Outcome::Snooze(delay()?)),
            Type::PauseTenant => outcome(Outcome::PauseTenant(delay()?)),
            Type::PauseQueue => outcome(Outcome::PauseQueue(delay()?)),
            Type::Lost => outcome(Outcome::Lost(error()?)),
            Type::Progress => request(Request::Progress(required(fields.progress, "progress")?.0)),
            Type::Workflow => request(Request::Workflow),
            Type::Dependencies => request(Request::Dependencies),
            Type::Stop => Ok(Self::Stop),
        }
    }
}

fn required<T>(field: Option<T>, name: &str) -> Result<T, String> {
    field.ok_or_else(|| format!("missing field `{name}`"))
}

fn decode<T: DeserializeOwned>(line: &[u8]) -> Result<T, String> {
    serde_json::from_slice(line).map_err(|error| {
        let (text, at) = (error.to_string(), error.column());
        let text = text.rsplit_once(" at line ").map_or(&*text, |(text, _)| text);
        // What serde found is the line's own text, so only what it expected is shown.
        match text.rsplit_once(", expected ") {
            Some((_, expected)) => format!("expected {expected}, at byte {at}"),
            None if error.is_data() => text.into(),
            None => format!("it is not JSON, at byte {at}"),
        }
    })
}

/// A duration. A negative one, such as the time until a date that has passed, counts as zero.
#[derive(Clone, Copy, Deserialize)]
#[serde(from = "f64")]
struct Milliseconds(Duration);

impl From<f64> for Milliseconds {
    fn from(count: f64) -> Self {
        Self(Duration::from_micros((count * 1000.0).round() as u64))
    }
}

/// A string that need not be Unicode. JavaScript and Python write half of a surrogate pair for text
/// that was cut or badly decoded, and one such error message must not end the worker.
struct Text(Vec<u8>);

impl Text {
    fn to_string_lossy(&self) -> String {
        String::from_utf8_lossy(&self.0).into_owned()
    }
}

impl<'de> Deserialize<'de> for Text {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Bytes;
        impl Visitor<'_> for Bytes {
            type Value = Text;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("a string")
            }

            fn visit_bytes<E>(self, bytes: &[u8]) -> Result<Text, E> {
                Ok(Text(bytes.into()))
            }
        }
        deserializer.deserialize_bytes(Bytes)
    }
}
