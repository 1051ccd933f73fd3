//! A job's place in a workflow: what it depends on, or which outcome it is the callback of.

use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::error::{Error, Result};
use crate::job::Extras;

const MOST_DEPENDENCIES: usize = 100_000;

/// When a workflow's callback runs. Each callback is staged at most once.
#[derive(Clone, Copy, Debug, Deserialize, Eq, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Callback {
    /// When every member has completed.
    Completed,
    /// When the first member dies, or else when the workflow fails.
    Failed,
    /// When the workflow completes, fails or is cancelled.
    Ended,
}

impl Callback {
    pub(super) fn to_stored(self, _name: &str) -> Result<Value> {
        Ok(self.to_string().into())
    }
}

impl fmt::Display for Callback {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

#[derive(Clone, Copy)]
pub(crate) enum Dependency {
    /// The id of a member that exists.
    Job(i64),
    /// The index of an earlier job of the same `NewWorkflow`, which has no id yet.
    Earlier(usize),
}

/// Checks what needs no server, and returns the dependencies as the SQL type `new_member` has them.
pub(crate) fn check_membership(Extras { options, depends_on, .. }: &Extras) -> Result<Vec<i64>> {
    let waits = !depends_on.is_empty() || options.even_if_failed.is_some();
    let fault = match (options.workflow, options.callback) {
        (None, callback) if waits || callback.is_some() => {
            "depends_on, even_if_failed and callback need a workflow"
        }
        (Some(_), _) if options.debounce.is_some() => "a job of a workflow cannot be debounced",
        (_, Some(_)) if waits => {
            "a callback waits for its whole workflow, and takes neither depends_on nor even_if_failed"
        }
        _ if depends_on.len() > MOST_DEPENDENCIES => "a job can depend on at most 100000 others",
        _ => return depends_on.iter().map(|dependency| dependency.to_stored()).collect(),
    };
    Err(Error::invalid(fault))
}

impl Dependency {
    fn to_stored(self) -> Result<i64> {
        match self {
            Self::Job(id @ 1..) => Ok(id),
            Self::Job(id) => {
                Err(Error::invalid(format!("depends_on has {id}, which is no job's id")))
            }
            Self::Earlier(index) => Ok(-1 - index as i64),
        }
    }
}
