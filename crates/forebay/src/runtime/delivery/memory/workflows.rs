//! What a `Client` and a handler can do with the workflows of a `Memory`.

use serde_json::value::RawValue;

use super::Memory;
use super::graph::{Graph, Mark};
use super::job::{State, Stored};
use super::store::Store;
use crate::client::admin::JobState;
use crate::client::enqueue::Enqueued;
use crate::client::queries::JobPage;
use crate::client::workflow::status::PAGE;
use crate::client::workflow::{WorkflowJob, WorkflowState, WorkflowStatus};
use crate::error::{Error, Result};
use crate::job::NewJob;

pub(crate) struct Workflows<'a>(pub(super) &'a Memory);

impl Workflows<'_> {
    pub(crate) fn create(
        &self,
        name: &str,
        is_open: bool,
        jobs: impl Iterator<Item = NewJob>,
    ) -> Result<(i64, Vec<Enqueued>)> {
        let mut jobs = Stored::check_all(jobs)?;
        self.0.change(|store| {
            let id = store.graphs.create(name, is_open);
            jobs.iter_mut().for_each(|job| job.extras.options.workflow = Some(id));
            Ok((id, store.enqueue(jobs).inspect_err(|_| store.graphs.discard_last())?))
        })
    }

    pub(crate) fn status(&self, id: i64) -> Option<WorkflowStatus> {
        self.0.read(|store| Some(store.graphs.get(id).ok()?.status(id)))
    }

    pub(crate) fn jobs(&self, id: i64, after: Option<i64>) -> Result<JobPage<WorkflowJob>> {
        self.0.read(|store| {
            let graph = store.graphs.get(id)?;
            let ids = graph.nodes.range(after.unwrap_or(0).saturating_add(1)..).map(|(id, _)| *id);
            let mut ids = ids.filter(|&id| graph.is_member(id));
            let jobs =
                Vec::from_iter(ids.by_ref().take(PAGE.0).map(|id| describe(store, graph, id)));
            Ok(JobPage { next: ids.next().and(jobs.last().map(|job| job.id)), jobs })
        })
    }

    /// A member's dependencies, or for a callback all the members.
    pub(super) fn dependencies(&self, workflow: i64, id: i64) -> Result<Vec<WorkflowJob>> {
        self.0.read(|store| {
            let graph = store.graphs.get(workflow)?;
            let ids = match graph.is_member(id) {
                true => graph.nodes[&id].depends_on.clone(),
                false => graph.nodes.keys().copied().filter(|&id| graph.is_member(id)).collect(),
            };
            Ok(ids.into_iter().map(|id| describe(store, graph, id)).collect())
        })
    }

    pub(crate) fn close(&self, id: i64) -> Result<bool> {
        self.0.change(|store| Ok(std::mem::take(&mut store.graphs.change(id)?.is_open)))
    }

    pub(crate) fn cancel(&self, id: i64) -> Result<bool> {
        self.0.change(|store| {
            let graph = store.graphs.change(id)?;
            if matches!(graph.state, WorkflowState::Completed | WorkflowState::Cancelled) {
                return Ok(false);
            }
            (graph.is_cancelled, graph.is_open) = (true, false);
            graph.reopen();
            let mut members = marked(graph, &[Mark::Pending, Mark::Stuck]);
            members.retain(|&id| graph.is_member(id));
            members.into_iter().for_each(|id| store.cancel(id));
            Ok(true)
        })
    }

    pub(crate) fn retry(&self, id: i64) -> Result<u64> {
        self.0.change(|store| {
            let graph = store.graphs.change(id)?;
            let mut dead = marked(graph, &[Mark::Dead]);
            let has_dead = !dead.is_empty();
            dead.retain(|&id| !(graph.is_cancelled && graph.is_member(id)));
            if has_dead && dead.is_empty() {
                let why =
                    format!("workflow {id} has been cancelled, so its members cannot be retried");
                return Err(Error::invalid(why));
            }
            Ok(store.retry(&dead))
        })
    }
}

fn marked(graph: &Graph, marks: &[Mark]) -> Vec<i64> {
    graph.nodes.iter().filter(|(_, node)| marks.contains(&node.mark)).map(|(id, _)| *id).collect()
}

fn describe(store: &Store, graph: &Graph, id: i64) -> WorkflowJob {
    let node = &graph.nodes[&id];
    let state = match (node.mark, store.jobs.get(&id).map(|job| job.state)) {
        (Mark::Completed, _) => JobState::Completed,
        (Mark::Dead, _) => JobState::Dead,
        (_, None) => JobState::Cancelled,
        (_, Some(State::Blocked)) => JobState::Blocked,
        (_, Some(State::Scheduled)) => JobState::Scheduled,
        (_, Some(State::Ready | State::BehindKey)) => JobState::Staged,
        (_, Some(State::Leased { .. })) => JobState::InFlight,
    };
    let output = node.output.clone().filter(|_| state == JobState::Completed);
    WorkflowJob {
        id,
        kind: node.kind.clone(),
        state,
        depends_on: node.depends_on.clone(),
        callback: node.callback,
        output: output.map(|json| RawValue::from_string(json).expect("serde wrote it")),
    }
}
