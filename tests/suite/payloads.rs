//! Large payloads, which are stored apart from their jobs: none is lost, and none outlives its job.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use forebay::{Delivery, Failure, JobFilter, NewJob, Paging, QueueChange};
use forebay_tests::puppet::Puppet;
use forebay_tests::rig::Rig;
use forebay_tests::wait::eventually;
use serde_json::{Value, json};

/// A payload that does not compress, and is the same for the same name.
fn large(name: &str) -> Value {
    let mut random = fastrand::Rng::with_seed(name.bytes().map(u64::from).sum());
    json!({"name": name, "text": String::from_iter((0..10_000).map(|_| random.alphanumeric()))})
}

async fn enqueue(rig: &Rig, name: &str, options: &str) -> i64 {
    let comma = if options.is_empty() { "" } else { ", " };
    rig.enqueue(&format!("'{}'{comma}{options}", large(name))).await
}

async fn stored(rig: &Rig) -> i64 {
    rig.value("SELECT count(*) FROM forebay.payloads").await
}

async fn payload(rig: &Rig, id: i64) -> Option<Value> {
    rig.value(&format!("SELECT payload FROM forebay.jobs WHERE id = {id}")).await
}

/// Waits until no job is alive. The payloads must then be gone already.
async fn until_ended(rig: &Rig) {
    let alive = "SELECT EXISTS (SELECT FROM forebay.job_rows WHERE state <> 'dead')";
    eventually("all jobs to end", async || !rig.value::<bool>(alive).await).await;
    assert_eq!(stored(rig).await, 0);
}

async fn with_history(rig: Rig) -> Rig {
    rig.execute("SELECT forebay.set_queue('default', keep_history => '1 hour')").await;
    rig
}

/// Makes one job in each way that there is, and returns their names.
async fn make_every_sort(rig: &Rig) -> BTreeSet<&'static str> {
    let workflow: i64 = rig.value("SELECT forebay.create_workflow('w', open => true)").await;
    let member = enqueue(rig, "member", &format!("workflow => {workflow}")).await;
    let options = [
        ("plain", String::new()),
        ("delayed", "delay => '200 ms'".into()),
        ("private", "private => true".into()),
        ("tracked", "track_for => '1 hour'".into()),
        ("unique", "unique_key => 'k'".into()),
        ("dependent", format!("workflow => {workflow}, depends_on => ARRAY[{member}]")),
        ("callback", format!("workflow => {workflow}, callback => 'ended'")),
    ];
    for (name, options) in &options {
        enqueue(rig, name, options).await;
    }
    enqueue(rig, "duplicate", "unique_key => 'k'").await;
    let [inserted, event, tick] = ["inserted", "event", "tick"].map(large);
    rig.execute(&format!(
        "SELECT forebay.close_workflow({workflow}), forebay.subscribe('s', 'topic', kind => 'test');
         SELECT forebay.publish('topic', '{event}');
         INSERT INTO forebay.staged_jobs (kind, payload) VALUES ('test', '{inserted}');
         SELECT forebay.set_schedule('s', '0 0 1 1 *', 'test', '{tick}');
         UPDATE forebay.cron_entries SET done_to = now() - interval '2 years', due_at = now()"
    ))
    .await;

    let mut tx = rig.pool.begin().await.unwrap();
    let job = |name| NewJob::json("test", large(name));
    rig.client.enqueue(&mut tx, job("one")).await.unwrap();
    rig.client.enqueue_many(&mut tx, [job("many")]).await.unwrap();
    rig.client.enqueue_many(&mut tx, [job("urgent").priority(1)]).await.unwrap();
    rig.client.assert_enqueued(&mut tx, job("many")).await;
    let copy = rig.sql("COPY forebay.staged_jobs (kind, payload) FROM STDIN").0;
    let mut copy = tx.copy_in_raw(&copy).await.unwrap();
    copy.send(format!("test\t{}\n", large("copied")).as_bytes()).await.unwrap();
    copy.finish().await.unwrap();
    tx.commit().await.unwrap();

    let others = ["member", "inserted", "event", "tick", "one", "many", "urgent", "copied"];
    options.iter().map(|option| option.0).chain(others).collect()
}

#[tokio::test]
async fn however_a_job_is_made_and_moved_its_payload_is_written_once_and_arrives_whole() {
    for rig in [with_history(Rig::with_redis().await).await, Rig::without_redis().await] {
        let names = make_every_sort(&rig).await;
        let _enqueuer = rig.enqueuer();
        // A row's version changes with any write, and its key with any copy.
        let versions = "SELECT ARRAY(SELECT key::text || xmin FROM forebay.payloads ORDER BY 1)";
        eventually("the tick", async || stored(&rig).await == names.len() as i64).await;
        let written: Vec<String> = rig.value(versions).await;
        let in_rows = "SELECT count(payload) FROM forebay.job_rows";
        assert_eq!(rig.value::<i64>(in_rows).await, 0);

        let (mut puppet, mut runs) = (Puppet::start(rig.backend()), BTreeMap::new());
        for _ in 0..3 * names.len() {
            let attempt = puppet.next().await;
            let name = *names.get(attempt.payload["name"].as_str().unwrap()).unwrap();
            assert!(attempt.payload == large(name), "{name}");
            let now: Vec<String> = rig.value(versions).await;
            assert!(now.iter().all(|version| written.contains(version)));
            match *runs.entry(name).and_modify(|runs| *runs += 1).or_insert(1) {
                1 => attempt.fail(Failure::retry_in(Duration::ZERO, "once")),
                2 => attempt.fail(Failure::snooze(Duration::ZERO)),
                _ => attempt.complete(),
            }
        }
        until_ended(&rig).await;

        let kept =
            rig.rows::<(Value,)>("SELECT payload FROM forebay.jobs WHERE payload IS NOT NULL");
        let kept = kept.await.into_iter().map(|row| row.0.to_string());
        let is_kept =
            |name: &&str| *name == "tracked" || !(rig.is_postgres_only || *name == "private");
        let wanted = names.into_iter().filter(is_kept).map(|name| large(name).to_string());
        assert!(BTreeSet::from_iter(kept) == BTreeSet::from_iter(wanted));
    }
}

#[tokio::test]
async fn it_survives_a_recall_a_lost_stream_and_a_hand_off() {
    let rig = Rig::with_redis().await;
    let _enqueuer = rig.enqueuer();
    let id = enqueue(&rig, "traveller", "").await;
    let until_sent = async |queue| {
        let entry = eventually("an entry", async || {
            rig.redis(&["XRANGE", &rig.stream(queue), "-", "+"]).await.into_array().pop()
        });
        let fields: BTreeMap<String, String> =
            entry.await.into_array().remove(1).convert().unwrap();
        assert!(fields["payload"].parse::<Value>().unwrap() == large("traveller"));
    };
    until_sent("default").await;
    rig.redis(&["UNLINK", &rig.stream("default")]).await;
    until_sent("default").await;
    rig.execute(&format!("SELECT forebay.move_jobs('{{{id}}}', 'other')")).await;
    until_sent("other").await;

    rig.set_queue("out", QueueChange::new().delivery(Delivery::List)).await;
    rig.execute(&format!("SELECT forebay.move_jobs('{{{id}}}', 'out')")).await;
    let list = format!("{}:{{out}}:list", rig.schema);
    let item = eventually("an item", async || rig.redis(&["RPOP", &list]).await.as_string()).await;
    assert!(item.parse::<Value>().unwrap()["payload"] == large("traveller"));
    until_ended(&rig).await;
}

#[tokio::test]
async fn every_ending_deletes_it_and_the_history_and_the_dead_keep_a_copy() {
    let rig = with_history(Rig::new().await).await;
    let cancel = async |id| rig.execute(&format!("SELECT forebay.cancel({id})")).await;
    let mut ended = Vec::new();
    let mut add = async |name, options: &str| {
        let id = enqueue(&rig, name, options).await;
        ended.push((id, name));
        id
    };
    cancel(add("staged", "").await).await;
    let workflow: i64 = rig.value("SELECT forebay.create_workflow('w', open => true)").await;
    let member = add("member", &format!("workflow => {workflow}")).await;
    add("blocked", &format!("workflow => {workflow}, depends_on => ARRAY[{member}]")).await;
    rig.execute(&format!("SELECT forebay.cancel_workflow({workflow})")).await;
    assert_eq!(stored(&rig).await, 0);

    let _enqueuer = rig.enqueuer();
    add("expired", "expires_at => now()").await;
    let unread = add("unread", "").await;
    rig.until_state(unread, "in_flight").await;
    cancel(unread).await;
    until_ended(&rig).await;

    let mut puppet = Puppet::start(rig.backend());
    let running = add("running", "").await;
    let attempt = puppet.next().await;
    cancel(running).await;
    attempt.cx.cancelled().await;
    attempt.fail(Failure::permanent("stopped"));
    until_ended(&rig).await;

    for (name, call) in
        [("one", "complete(id, entry)"), ("many", "complete_many(ARRAY[id], ARRAY[entry])")]
    {
        add(name, "").await;
        let _running = puppet.next().await;
        let job = "(SELECT id, epoch || '-' || seq AS entry FROM forebay.in_flight_jobs) AS job";
        let start = format!("SELECT forebay.start(id, entry) FROM {job}");
        assert!(rig.value::<Value>(&start).await == large(name));
        rig.execute(&format!("SELECT forebay.{call} FROM {job}")).await;
        assert_eq!(stored(&rig).await, 0);
    }

    let dead = add("dead", "").await;
    puppet.next().await.fail(Failure::permanent("no"));
    until_ended(&rig).await;
    let buried = format!("SELECT payload FROM forebay.dead_jobs WHERE id = {dead}");
    assert!(rig.value::<Value>(&buried).await == large("dead"));
    rig.execute(&format!("SELECT forebay.retry_dead({dead})")).await;
    let attempt = puppet.next().await;
    assert!(attempt.payload == large("dead") && stored(&rig).await == 1);
    attempt.complete();
    until_ended(&rig).await;

    for (id, name) in ended {
        assert!(payload(&rig, id).await == Some(large(name)), "{name}");
    }
}

#[tokio::test]
async fn deleting_a_queue_deletes_that_of_a_cancelled_job_in_flight() {
    let rig = Rig::new().await;
    let (enqueuer, id) = (rig.enqueuer().0, enqueue(&rig, "doomed", "").await);
    rig.until_state(id, "in_flight").await;
    enqueuer.stop().await;
    rig.execute(&format!("SELECT forebay.cancel({id})")).await;
    let delete = "SELECT forebay.delete_queue('default')";
    eventually("its deletion", async || rig.value::<String>(delete).await == "deleted").await;
    until_ended(&rig).await;
}

#[tokio::test]
async fn it_can_be_found_mended_and_debounced() {
    let rig = Rig::new().await;
    let id = enqueue(&rig, "first", "").await;
    let mut filter = JobFilter::default();
    for text in [r#"{"name": "first"}"#, "FIRST"] {
        filter.payload = Some(text.into());
        let mut connection = rig.pool.acquire().await.unwrap();
        let found =
            rig.client.search_jobs(&mut connection, &filter, Paging::default()).await.unwrap();
        assert!(serde_json::to_string(&found).unwrap().contains("first"), "{text}");
    }
    let mend = "UPDATE forebay.jobs SET";
    rig.execute(&format!("{mend} payload = payload || '{}'", large("mended"))).await;
    assert!(payload(&rig, id).await == Some(large("mended")) && stored(&rig).await == 0);
    let id = enqueue(&rig, "second", "").await;
    rig.execute(&format!("{mend} headers = '{{}}' WHERE id = {id}")).await;
    assert!(payload(&rig, id).await == Some(large("second")));

    let debounce = "unique_key => 'k', debounce => true";
    let id = enqueue(&rig, "early", debounce).await;
    enqueue(&rig, "late", debounce).await;
    assert!(payload(&rig, id).await == Some(large("late")) && stored(&rig).await == 1);
    rig.enqueue(&format!("'1', {debounce}")).await;
    assert_eq!((payload(&rig, id).await, stored(&rig).await), (Some(json!(1)), 0));
    rig.execute("SELECT forebay.cancel(id) FROM forebay.jobs").await;
    until_ended(&rig).await;
}

#[tokio::test]
async fn pruning_takes_only_those_whose_jobs_are_gone_whatever_happens_to_ids() {
    let rig = Rig::new().await;
    let prune = "UPDATE forebay.payloads SET review_at = '2000-01-01'; SELECT forebay.prune(1000)";
    let first = enqueue(&rig, "truncated", "").await;
    rig.execute("TRUNCATE forebay.staged_jobs RESTART IDENTITY").await;
    assert_eq!(rig.enqueue("'1'").await, first);
    assert_eq!(payload(&rig, first).await, Some(json!(1)));
    rig.execute(prune).await;
    assert_eq!(stored(&rig).await, 0);

    let enqueuer = rig.enqueuer().0;
    let id = enqueue(&rig, "older", "").await;
    rig.until_state(id, "in_flight").await;
    enqueuer.stop().await;
    rig.execute(&format!(
        "INSERT INTO forebay.staged_jobs (id, kind, payload) OVERRIDING SYSTEM VALUE
         VALUES ({id}, 'test', '{}'); SELECT forebay.separate_twins(); {prune}",
        large("twin")
    ))
    .await;
    assert!(payload(&rig, id).await == Some(large("older")));
    let newest = rig.value("SELECT max(id) FROM forebay.jobs").await;
    assert!(payload(&rig, newest).await == Some(large("twin")));
}

#[tokio::test]
async fn a_job_whose_payload_was_deleted_by_hand_dies_and_stops_no_other() {
    let rig = Rig::with_redis().await;
    rig.set_queue("out", QueueChange::new().delivery(Delivery::List)).await;
    let mut robbed = Vec::new();
    for options in ["", "private => true", "queue => 'out'"] {
        robbed.push(enqueue(&rig, "robbed", options).await);
    }
    rig.execute("DELETE FROM forebay.payloads").await;
    let in_flight = enqueue(&rig, "in flight", "private => true").await;
    let _enqueuer = rig.enqueuer();
    for id in robbed {
        let error = rig.until_state(id, "dead").await.1.unwrap();
        assert!(error.starts_with("its payload was deleted"), "{error}");
    }

    rig.until_state(in_flight, "in_flight").await;
    rig.execute("DELETE FROM forebay.payloads").await;
    enqueue(&rig, "next", "").await;
    let mut puppet = Puppet::start(rig.backend());
    assert!(puppet.next().await.payload == large("next"));
    let error = rig.until_state(in_flight, "dead").await.1.unwrap();
    assert!(error.starts_with("payload does not decode"), "{error}");
}
