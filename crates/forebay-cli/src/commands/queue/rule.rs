//! The limits and the pause of one scope, as they are printed.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use forebay::{FlowRule, Scope};
use serde::{Serialize, Serializer};

use crate::output::{self, Cell};

/// Written like `100/1m`.
#[derive(Clone, Copy, Serialize)]
pub(super) struct Rate {
    pub(super) attempts: u32,
    #[serde(rename = "per_seconds", serialize_with = "seconds")]
    pub(super) per: Duration,
}

fn seconds<S: Serializer>(span: &Duration, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_f64(span.as_secs_f64())
}

impl FromStr for Rate {
    type Err = ();

    fn from_str(text: &str) -> Result<Self, ()> {
        let (attempts, per) = text.split_once('/').ok_or(())?;
        let one = if per.starts_with(char::is_alphabetic) { "1" } else { "" };
        let per = crate::duration::parse(&format!("{one}{per}")).map_err(drop)?;
        Ok(Self { attempts: attempts.parse().map_err(drop)?, per })
    }
}

impl fmt::Display for Rate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.attempts, crate::duration::text(self.per))
    }
}

#[derive(Serialize)]
pub(super) struct Rule {
    /// As in SQL: none for the whole queue, and `*` for each tenant.
    tenant: Option<String>,
    pub(super) concurrency: Option<u32>,
    pub(super) rate: Option<Rate>,
    pub(super) paused: bool,
    /// When the pause ends by itself, in RFC 3339.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) paused_until: Option<String>,
}

impl Rule {
    /// A scope that has no stored rule has no limits and no pause.
    pub(super) fn of(scope: Scope<'_>, rules: &[FlowRule]) -> Self {
        let stored = rules.iter().find(|rule| rule.scope() == scope);
        let blank = Self {
            tenant: tenant(scope),
            concurrency: None,
            rate: None,
            paused: false,
            paused_until: None,
        };
        stored.map_or(blank, Self::from)
    }
}

impl From<&FlowRule> for Rule {
    fn from(rule: &FlowRule) -> Self {
        Self {
            tenant: tenant(rule.scope()),
            concurrency: rule.concurrency(),
            rate: rule.rate().map(|(attempts, per)| Rate { attempts, per }),
            paused: rule.is_paused(),
            paused_until: rule.paused_until().map(output::time),
        }
    }
}

fn tenant(scope: Scope<'_>) -> Option<String> {
    match scope {
        Scope::Tenant(name) => Some(name.into()),
        Scope::EachTenant => Some("*".into()),
        _ => None,
    }
}

pub(super) fn table(rules: impl IntoIterator<Item = Rule>) -> String {
    output::table(rules.into_iter().map(|rule| {
        let scope = match rule.tenant.as_deref() {
            None => "whole queue".into(),
            Some("*") => "each tenant".into(),
            Some(name) => format!("tenant {name}"),
        };
        let paused = match (rule.paused, rule.paused_until) {
            (_, Some(until)) => format!("until {until}"),
            (true, None) => "yes".into(),
            (false, None) => "no".into(),
        };
        [
            Cell::text("SCOPE", scope),
            Cell::number("CONCURRENCY", output::or_dash(rule.concurrency)),
            Cell::number("RATE", output::or_dash(rule.rate)),
            Cell::text("PAUSED", paused),
        ]
    }))
}
