//! What the short run and the full run consist of.

use std::time::Duration;

use crate::audit::Repeats;
use crate::faults::Fault::{self, Leader, Operator, Postgres, Redis, Worker};
use crate::faults::link::{Break, Server};
use crate::faults::operator::Act;
use crate::faults::postgres::PostgresFault;
use crate::faults::process::Blow::{self, Kill, Link, Overtake, Pause};
use crate::faults::redis::RedisFault;
use crate::scenario::Scenario;
use crate::schedule::Lane;
use crate::step::{CRON, LEADER, RECALL, RECLAIM, RESEND, Step, WORKER};

pub(crate) const FULL_FAULTS: usize = 1000;
pub(crate) const FULL_JOBS: u64 = 1_000_000;

const BREAKS: [Break; 3] = [Break::Cut, Break::Stall, Break::Silence];
const DATA_FAULTS: [RedisFault; 8] = [
    RedisFault::Kill,
    RedisFault::KillEmpty,
    RedisFault::Flush,
    RedisFault::Rewind,
    RedisFault::Fill,
    RedisFault::Failover,
    RedisFault::Trim,
    RedisFault::Evict,
];
const OUTAGES: [PostgresFault; 3] =
    [PostgresFault::Restart, PostgresFault::Crash, PostgresFault::Failover];
const PAUSES: [Act; 3] = [Act::PauseAnyQueue, Act::PauseSlowQueue, Act::PauseTenant];

/// Every family of fault, about once.
pub(crate) fn short() -> Vec<Scenario> {
    let enqueuers = Lane::default()
        .with(1, anywhere(Leader, Kill, LEADER))
        .with(1, provoked(Kill))
        .with(1, [Pause(Some("looked")), Overtake(Some("moved"))].map(Leader))
        .with(1, links(Leader, &BREAKS));
    let workers = [
        Lane::on_fleet(0)
            .with(1, anywhere(Worker, Kill, WORKER))
            .with(1, [Worker(Kill(Some("claimed")))])
            .with(1, links(Worker, &BREAKS)),
        Lane::on_fleet(1).with(1, [Overtake(None), Overtake(Some("failed"))].map(Worker)),
    ];
    let servers = [
        Lane::default().with(1, DATA_FAULTS.map(Redis)),
        Lane::default().with(1, OUTAGES.map(Postgres)).with(4, [CUT_COMMIT]),
        Lane::default().with(1, at(Leader, Kill, RESEND)),
        Lane::default().with(3, [Worker(Kill(None))]),
    ];
    scenarios(Duration::from_secs(15), 400, 1, [vec![enqueuers], workers.into(), servers.into()])
}

/// Every fault at every step. The kinds that stop all jobs for seconds are the rare ones.
pub(crate) fn full() -> Vec<Scenario> {
    let quick = &BREAKS[..2];
    let enqueuers = Lane::default()
        .with(34, anywhere(Leader, Kill, LEADER))
        .with(6, anywhere(Leader, Pause, LEADER))
        .with(2, anywhere(Leader, Overtake, LEADER))
        .with(10, provoked(Kill))
        .with(3, provoked(Pause))
        .with(1, provoked(Overtake))
        .with(8, links(Leader, quick))
        .with(4, links(Leader, &[Break::Silence]));

    let fleet = |fleet| {
        Lane::on_fleet(fleet)
            .with(20, anywhere(Worker, Kill, WORKER))
            .with(6, anywhere(Worker, Pause, WORKER))
            .with(1, anywhere(Worker, Overtake, WORKER))
            .with(1, at(Worker, Kill, RECLAIM).chain(at(Worker, Overtake, RECLAIM)))
            .with(5, links(Worker, &BREAKS))
    };
    let reclaiming = Lane::default()
        .with(1, at(Leader, Kill, RECLAIM).chain(at(Leader, Overtake, RECLAIM)))
        .with(4, anywhere(Leader, Kill, LEADER));

    let servers = vec![
        Lane::default()
            .with(8, DATA_FAULTS.map(Redis))
            .with(2, BREAKS.map(RedisFault::Unreachable).map(Redis)),
        Lane::default()
            .with(4, OUTAGES.map(Postgres))
            .with(30, [CUT_COMMIT])
            .with(1, BREAKS.map(PostgresFault::Unreachable).map(Postgres)),
        Lane::default()
            .with(5, anywhere(Leader, Kill, LEADER).chain(at(Leader, Kill, RESEND)))
            .with(4, provoked(Kill))
            .with(1, provoked(Pause))
            .with(2, at(Leader, Pause, RESEND))
            .with(1, at(Leader, Overtake, RESEND))
            .with(3, links(Leader, quick)),
        Lane::default()
            .with(16, anywhere(Worker, Kill, WORKER))
            .with(4, anywhere(Worker, Pause, WORKER))
            .with(3, [Worker(Overtake(None))])
            .with(4, links(Worker, &BREAKS)),
    ];
    let lanes = [vec![enqueuers], vec![fleet(0), fleet(1), reclaiming], servers];
    scenarios(Duration::from_secs(240), 1400, 12, lanes)
}

const CUT_COMMIT: Fault = Postgres(PostgresFault::CutCommit);

/// Each has an installation of its own, so that it can be held to the strictest rule that applies.
fn scenarios(span: Duration, rate: u64, pauses: usize, lanes: [Vec<Lane>; 3]) -> Vec<Scenario> {
    let [enqueuers, workers, servers] = lanes.map(|mut lanes| {
        let operator = Lane::default().with(pauses, PAUSES.map(Operator));
        lanes.push(operator.with(pauses.div_ceil(4), [Operator(Act::Backdate)]));
        lanes
    });
    let scenario = |name, repeats, lease, lanes| Scenario {
        name,
        repeats,
        lease: Duration::from_secs(lease),
        span,
        rate,
        lanes,
    };
    vec![
        // No lease may expire here, however busy the machine is.
        scenario("enqueuers", Repeats::None, 600, enqueuers),
        scenario("workers", Repeats::Attempts, 2, workers),
        scenario("servers", Repeats::Any, 2, servers),
    ]
}

type Victim = fn(Blow) -> Fault;
type Halt = fn(Option<Step>) -> Blow;

fn at(victim: Victim, halt: Halt, steps: &[Step]) -> impl Iterator<Item = Fault> {
    steps.iter().map(move |step| victim(halt(Some(step))))
}

/// At each of the steps, and at no step in particular.
fn anywhere(victim: Victim, halt: Halt, steps: &[Step]) -> impl Iterator<Item = Fault> {
    at(victim, halt, steps).chain([victim(halt(None))])
}

/// At the leader's steps that take an operator to bring about.
fn provoked(halt: Halt) -> impl Iterator<Item = Fault> {
    at(Leader, halt, RECALL).chain(at(Leader, halt, CRON))
}

fn links(victim: Victim, breaks: &[Break]) -> impl Iterator<Item = Fault> {
    let both = move |&how| [Server::Postgres, Server::Redis].map(|to| victim(Link(to, how)));
    breaks.iter().flat_map(both)
}
