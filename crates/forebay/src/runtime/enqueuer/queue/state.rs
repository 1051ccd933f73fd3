//! One queue as the leader sees it.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::outlet_state::{OutletState, Urgency};
use super::seq_list::SeqList;
use crate::client::admin::QueueSettings;
use crate::runtime::delivery::outlet::{Broken, Capabilities, Look, Outlet, Recalled};
use crate::runtime::delivery::outlets::Route;
use crate::runtime::enqueuer::flow::{Flow, Load};
use crate::runtime::link_speed::LARGEST_JOB;

/// The causes of a resend after Postgres may have lost commits.
pub(crate) const TIMELINE_CHANGED: &str = "new_timeline";
pub(crate) const RESTARTED: &str = "unwatched_restart";
/// The most rows that one look passes on to be settled.
const SETTLE_JOBS: usize = 20_000;
/// The least time between two recalls of entries that workers are not keeping up with.
const SURPLUS_EVERY: Duration = Duration::from_millis(500);
/// When the delivery is switched, running jobs get one lease to end, but no more than this.
const LONGEST_SWITCH: Duration = Duration::from_secs(30);

pub(crate) struct Queue {
    pub(crate) name: Arc<str>,
    pub(crate) settings: QueueSettings,
    pub(crate) epoch: Epoch,
    /// Its staged jobs, and what limits them.
    pub(crate) flow: Flow,
    pub(crate) in_flight: InFlight,
    pub(crate) outlet_state: OutletState,
    pub(crate) recall: Recall,
    /// How many workers it had, and how long its list was, at the last look.
    workers: usize,
    listed: usize,
    switch: Option<Switch>,
}

/// One life of a queue's outlet. Each resend, and each switch of its delivery, starts another.
pub(crate) struct Epoch {
    /// The first half of its entry ids, as committed in Postgres. It is 0 before the first epoch.
    pub(crate) number: i64,
    pub(crate) route: Route,
    /// `None` if the route needs a Redis, and this enqueuer has none.
    pub(crate) outlet: Option<Box<dyn Outlet>>,
}

/// The leader's copy of a queue's rows in `in_flight_jobs`.
#[derive(Default)]
pub(crate) struct InFlight {
    /// The rows of this epoch.
    pub(crate) current: SeqList,
    /// The seqs of those that workers have acknowledged, ascending.
    pub(crate) acknowledged: Vec<i64>,
    /// The rows of older epochs. They are sent again, and never settled.
    pub(crate) stale: SeqList,
    /// The seq of the last job that was sent as part of a workflow. Other jobs may wait for it.
    pub(crate) last_in_workflow: Option<i64>,
}

/// The entries that the leader is taking back from the outlet.
#[derive(Default)]
pub(crate) struct Recall {
    /// The seqs whose rows are still to be marked as wanted back.
    pub(crate) to_mark: Option<Range<i64>>,
    /// What the outlet has answered, and Postgres does not know yet.
    pub(crate) answer: Recalled,
    last_began: Option<Instant>,
}

/// A change of delivery. Nothing more is admitted, unread entries are recalled, and running jobs
/// get until `deadline` to end. Then a new epoch begins with the new route.
struct Switch {
    to: Route,
    began: Instant,
    deadline: Instant,
}

impl Queue {
    pub(super) fn new(name: Arc<str>, settings: QueueSettings, epoch: Epoch) -> Self {
        let (flow, outlet_state) = (Flow::new(Instant::now()), OutletState::new());
        let (in_flight, recall, workers, listed, switch) = Default::default();
        Self {
            name,
            settings,
            epoch,
            flow,
            in_flight,
            outlet_state,
            recall,
            workers,
            listed,
            switch,
        }
    }

    pub(crate) fn capabilities(&self) -> Capabilities {
        self.epoch.outlet.as_ref().map(|outlet| outlet.capabilities()).unwrap_or_default()
    }

    pub(crate) fn workers(&self) -> usize {
        self.workers
    }

    /// The length of its list, if it is handed off to one.
    pub(crate) fn listed(&self) -> usize {
        self.listed
    }

    pub(crate) fn load(&self) -> Load {
        self.load_after(self.flow.usage.delivered())
    }

    fn load_after(&self, delivered: i64) -> Load {
        let InFlight { current, stale, .. } = &self.in_flight;
        Load { in_flight: current.len() + stale.len(), undelivered: current.count_after(delivered) }
    }

    /// The jobs and bytes in its window.
    pub(crate) fn window_use(&self) -> (usize, u64) {
        let InFlight { current, stale, .. } = &self.in_flight;
        (current.len() + stale.len() + self.listed, current.bytes() + stale.bytes())
    }

    /// The jobs and bytes that its window still has room for.
    pub(crate) fn room(&self) -> (usize, u64) {
        let (jobs, bytes) = self.window_use();
        // An empty window takes the largest job, whatever its setting.
        let most_bytes = self.settings.window_bytes().max(if bytes == 0 { LARGEST_JOB } else { 0 });
        ((self.settings.window() as usize).saturating_sub(jobs), most_bytes.saturating_sub(bytes))
    }

    /// Whether it has rows in flight that its outlet lacks.
    pub(crate) fn has_unsent_rows(&self) -> bool {
        self.in_flight.current.last().is_some_and(|last| last > self.outlet_state.tail())
    }

    /// Whether no part of the leader has anything to do for it, until there is news.
    pub(super) fn is_idle(&self, now: Instant) -> bool {
        let Self { in_flight, recall, flow, .. } = self;
        self.outlet_state.is_idle(now)
            && self.load().in_flight + in_flight.acknowledged.len() == 0
            && (recall.to_mark.is_none() && recall.answer.is_empty() && !self.is_switching())
            && flow.plan_at().or(flow.revisit_at()).or(flow.usage.rules.pause_ends_at).is_none()
    }

    /// The first seq that still has a row.
    pub(crate) fn keep_from(&self) -> i64 {
        self.in_flight.current.first().unwrap_or(self.outlet_state.tail() + 1)
    }

    /// These ascending rows have left flight.
    pub(crate) fn forget(&mut self, seqs: &[i64]) {
        self.in_flight.current.remove(seqs);
        self.flow.release(seqs);
    }

    /// Wants back every entry that is unread, so that it is admitted afresh.
    pub(crate) fn recall_unread(&mut self) {
        let first = self.flow.usage.delivered() + 1;
        self.recall.to_mark = self.in_flight.current.last().map(|last| first..last + 1);
        self.recall.last_began = Some(Instant::now());
    }

    /// Takes in what workers have done.
    pub(crate) fn saw(&mut self, look: &Look) {
        self.note_acknowledged(look, SETTLE_JOBS);
        let (load, now) = (self.load_after(look.delivered), Instant::now());
        let read = self.flow.saw(look.delivered, self.load(), load, now);
        let may_recall = self.recall.last_began.is_none_or(|at| now - at >= SURPLUS_EVERY);
        if may_recall && self.flow.take_surplus(load, now) {
            self.recall_unread();
        }
        let urgency = match (self.flow.is_waiting(), self.flow.lanes.has_backlog()) {
            (true, _) if read > 0 && load.undelivered == 0 => Urgency::Starving,
            (true, _) => Urgency::Controlled,
            _ if self.is_awaited() => Urgency::Awaited,
            _ if self.switch.is_some() => Urgency::Controlled,
            (false, true) => Urgency::Backlog,
            (false, false) => Urgency::None,
        };
        // A list's jobs count as done when they are popped.
        let acknowledged = self.in_flight.acknowledged.len();
        let (done, left) = match self.capabilities().is_hand_off {
            true => {
                ((self.listed + read).saturating_sub(look.listed), look.listed + load.undelivered)
            }
            false => (acknowledged, self.in_flight.current.len() - acknowledged),
        };
        self.outlet_state.pace(look, done, left, urgency);
        (self.workers, self.listed) = (look.workers, look.listed);

        // Entries that have no row: a leader stopped before freeing them, or Redis was rewound.
        let keep_from = self.keep_from();
        if look.first.is_some_and(|first| first < keep_from && look.is_acknowledged(first)) {
            self.outlet_state.free(keep_from, &[]);
        }
    }

    fn is_awaited(&self) -> bool {
        let InFlight { current, last_in_workflow, .. } = &self.in_flight;
        current.first().is_some_and(|first| Some(first) <= *last_in_workflow)
    }

    /// Takes in that its outlet failed its check.
    pub(crate) fn found_broken(&mut self, mut broken: Broken) {
        let last_look = broken.last_look.take();
        self.outlet_state.found_broken(broken);
        let is_restart = self.outlet_state.broken().is_some_and(|it| it.cause == RESTARTED);
        if let Some(look) = last_look.filter(|_| is_restart) {
            self.note_acknowledged(&look, usize::MAX);
        }
    }

    fn note_acknowledged(&mut self, look: &Look, most: usize) {
        let seqs = self
            .in_flight
            .current
            .iter()
            .map(|(seq, _)| seq)
            .take_while(|&seq| seq <= look.through);
        self.in_flight.acknowledged =
            seqs.filter(|&seq| look.is_acknowledged(seq)).take(most).collect();
    }

    /// Takes in the route that its settings ask for.
    pub(super) fn set_route(&mut self, to: Route) {
        if to == self.epoch.route {
            self.switch = None;
        } else if self.switch.as_ref().is_none_or(|switch| switch.to != to) {
            let (began, wait) = (Instant::now(), self.settings.lease().min(LONGEST_SWITCH));
            self.switch = Some(Switch { to, began, deadline: began + wait });
            self.recall_unread();
        }
    }

    pub(crate) fn is_switching(&self) -> bool {
        self.switch.is_some()
    }

    /// The route of its next epoch.
    pub(crate) fn next_route(&self) -> &Route {
        self.switch.as_ref().map_or(&self.epoch.route, |switch| &switch.to)
    }

    /// When the old delivery is given up, if it is being switched.
    pub(crate) fn switch_at(&self) -> Option<Instant> {
        let switch = self.switch.as_ref().filter(|_| self.outlet_state.broken().is_none())?;
        let is_lost = self.outlet_state.is_distrusted() || self.epoch.outlet.is_none();
        Some(if is_lost || self.in_flight.current.is_empty() {
            switch.began
        } else {
            switch.deadline
        })
    }

    /// Takes in a new epoch that Postgres has committed. Every row in flight is stale now.
    pub(super) fn begin(&mut self, epoch: Epoch) {
        let InFlight { current, acknowledged, stale, .. } = &mut self.in_flight;
        stale.absorb(current);
        acknowledged.clear();
        let is_new_outlet = self.switch.take().is_some();
        self.outlet_state.replace(is_new_outlet);
        (self.epoch, self.recall) = (epoch, Recall::default());
        if is_new_outlet {
            (self.workers, self.listed) = (0, 0);
        }
    }
}
