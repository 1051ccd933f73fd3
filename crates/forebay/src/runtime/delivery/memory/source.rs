//! The memory backend as a consumer's source and store.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;

use super::{Memory, store::Store};
use crate::client::workflow::{WorkflowJob, WorkflowStatus};
use crate::error::Result;
use crate::runtime::delivery::attempts::{FailureKind, Outcome};
use crate::runtime::delivery::entry::EntryId;
use crate::runtime::delivery::source::{Read, Readiness, Renewal, Source};
use crate::runtime::delivery::store::{AttemptId, AttemptStore};
use crate::runtime::outage::Outage;

#[derive(Clone)]
pub(crate) struct MemorySource {
    memory: Memory,
    names: Vec<Arc<str>>,
    outage: Outage,
}

impl MemorySource {
    pub(crate) fn open(memory: &Memory, queues: &[&str]) -> Self {
        let names = queues.iter().map(|&name| name.into()).collect();
        Self { memory: memory.clone(), names, outage: Outage::of("memory") }
    }
}

#[async_trait]
impl Source for MemorySource {
    fn queues(&self) -> &[Arc<str>] {
        &self.names
    }

    fn outage(&self) -> &Outage {
        &self.outage
    }

    async fn peek(&self, _fresh: bool) -> Result<Vec<Readiness>> {
        let readiness = |is_ready| if is_ready { Readiness::Ready } else { Readiness::Empty };
        Ok(self
            .memory
            .read(|store| self.names.iter().map(|name| readiness(store.has_ready(name))).collect()))
    }

    async fn wait(&self, _block: Duration) -> Result<Option<Vec<usize>>> {
        let ready = self.memory.until(|store| {
            let ready: Vec<_> = (0..self.names.len())
                .filter(|&queue| store.has_ready(&self.names[queue]))
                .collect();
            (!ready.is_empty()).then_some(ready)
        });
        Ok(Some(ready.await))
    }

    async fn read(
        &self,
        from: &[usize],
        count: usize,
        _block: Duration,
        _extra: Duration,
    ) -> Result<Option<Vec<Read>>> {
        Ok(Some(self.memory.change(|store| {
            let read = |(index, &queue): (usize, &usize)| {
                let entries = std::iter::from_fn(|| store.take(&self.names[queue]));
                let entries = entries.take(count).map(|(entry, job)| (entry, Some(job)));
                Read { index, entries: entries.collect() }
            };
            from.iter().enumerate().map(read).collect()
        })))
    }

    async fn renew(&self, _queue: usize, entries: &[EntryId]) -> Result<Renewal> {
        Ok(self.memory.read(|store| Renewal {
            lost: (0..entries.len()).filter(|&index| !store.renew(entries[index])).collect(),
            lease: store.lease,
            epoch: 0,
            cancelled: store.cancelled.clone(),
        }))
    }

    async fn acknowledge(&self, _queue: usize, entries: &[EntryId]) -> Result<usize> {
        Ok(self
            .memory
            .change(|store| entries.iter().filter(|&&entry| store.complete(entry)).count()))
    }
}

#[async_trait]
impl AttemptStore for MemorySource {
    fn outage(&self) -> &Outage {
        &self.outage
    }

    fn uses_tokio_clock(&self) -> bool {
        true
    }

    async fn end(&self, batch: &[(EntryId, &FailureKind)]) -> Result<Vec<Outcome>> {
        let end = |store: &mut Store| batch.iter().map(|&(id, why)| store.end(id, why)).collect();
        Ok(self.memory.change(end))
    }

    /// Memory tracks no job, so only a workflow's outputs are reported.
    async fn report(
        &self,
        (id, entry): AttemptId,
        _: Option<&str>,
        output: Option<&str>,
    ) -> Result<bool> {
        Ok(self.memory.read(|store| {
            let job = store.jobs.get(&id).filter(|job| job.entry() == Some(entry));
            job.inspect(|job| store.graphs.set_output(id, job, output)).is_some()
        }))
    }

    async fn workflow(&self, id: i64) -> Result<Option<WorkflowStatus>> {
        Ok(self.memory.workflows().status(id))
    }

    async fn dependencies(&self, workflow: i64, job: i64) -> Result<Vec<WorkflowJob>> {
        self.memory.workflows().dependencies(workflow, job)
    }
}
