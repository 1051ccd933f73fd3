//! What hooks see of a handler, and what they can make of it.

use std::sync::Mutex;
use std::time::Duration;

use forebay::{Context, Failure, NewJob, Next, Worker};
use forebay_tests::rig::{Rig, start_worker};

use super::{completed, enqueue};

type Notes = std::sync::Arc<Mutex<Vec<String>>>;

tokio::task_local!(static TENANT: String);

fn note(cx: &Context<Notes>, text: String) {
    cx.state().lock().unwrap().push(text);
}

async fn handler(script: String, cx: Context<Notes>) -> Result<(), Failure> {
    note(&cx, format!("handler for {}", TENANT.get()));
    match &*script {
        "fail" => Err("no".into()),
        "panic" => panic!("oh"),
        "hang" => std::future::pending().await,
        _ => Ok(()),
    }
}

async fn outer(cx: Context<Notes>, next: Next) -> Result<(), Failure> {
    note(&cx, "outer".into());
    let result = next.await;
    note(&cx, result.as_ref().map_or_else(Failure::to_string, |()| "ok".into()));
    result
}

async fn inner(cx: Context<Notes>, next: Next) -> Result<(), Failure> {
    note(&cx, "inner".into());
    match cx.header("tenant") {
        Some("broken") => panic!("in a hook"),
        Some(tenant) => TENANT.scope(tenant.into(), next).await,
        None => Err(Failure::permanent("no tenant")),
    }
}

#[tokio::test]
async fn hooks_nest_in_order_and_see_every_way_that_an_attempt_ends() {
    let (rig, notes) = (Rig::new().await, Notes::default());
    let worker = Worker::builder(rig.backend(), notes.clone()).queues(["default"]);
    let worker = worker.fallback(handler).wrap(outer).wrap(inner);
    let (_enqueuer, _worker) = (rig.enqueuer(), start_worker(worker));
    let run = async |job: NewJob| {
        enqueue(&rig, job.max_attempts(1)).await;
        rig.until_drained().await;
        std::mem::take(&mut *notes.lock().unwrap())
    };

    for (script, seen) in [
        ("succeed", "ok"),
        ("fail", "no"),
        ("panic", "panicked: oh"),
        ("hang", "timed out after 20ms"),
    ] {
        let job = NewJob::json("test", script).timeout(Duration::from_millis(20));
        assert_eq!(run(job.header("tenant", "a")).await, ["outer", "inner", "handler for a", seen]);
    }
    assert_eq!(run(NewJob::json("test", "")).await, ["outer", "inner", "no tenant"]);
    let broken = NewJob::json("test", "").header("tenant", "broken");
    assert_eq!(run(broken).await, ["outer", "inner", "panicked: in a hook"]);

    let errors = "SELECT string_agg(last_error, ', ' ORDER BY id) FROM forebay.dead_jobs";
    let expected = "no, panicked: oh, timed out after 20ms, no tenant, panicked: in a hook";
    assert_eq!((rig.value::<String>(errors).await, completed(&rig).await), (expected.into(), 1));
}
