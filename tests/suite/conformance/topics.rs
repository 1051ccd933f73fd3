//! Publishing and subscribing.

use std::collections::{BTreeSet, HashSet};
use std::time::Duration;

use forebay::{
    Backoff, Client, Context, Error, Event, Failure, Job, NewEvent, Subscription, Worker,
};
use forebay_tests::rig::start_worker;
use forebay_tests::wait::in_time;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::sync::mpsc;

use super::{HOUR, Store, Subject, on_every_backend};

on_every_backend! {
    two_subscribers_of_one_event_share_a_worker,
    a_wildcard_matches_whole_words_to_any_depth,
    a_filter_is_json_containment_among_few_or_many,
    an_order_key_applies_within_a_subscription,
    a_unique_key_applies_within_a_subscription_and_a_topic,
    an_event_and_a_subscription_each_give_their_options,
    a_subscription_can_delay_and_expire,
    subscriptions_are_listed_replaced_and_removed,
    a_mistake_is_refused_by_name_and_changes_nothing,
}

/// Makes one call of the client's on the subject's store, outside any transaction.
macro_rules! call {
    ($it:expr, $method:ident($($argument:expr),*)) => {
        match &$it.store {
            Store::Memory(memory) => Client::new().$method(&mut memory.clone(), $($argument),*).await,
            Store::Servers(rig, _) => {
                rig.client.$method(&mut rig.pool.acquire().await.unwrap(), $($argument),*).await
            }
        }
    };
}

impl Subject {
    async fn subscribe(&self, subscription: Subscription) {
        call!(self, subscribe(subscription)).unwrap();
    }

    async fn publish(&self, event: impl Into<NewEvent>) -> u64 {
        call!(self, publish(event)).unwrap()
    }

    /// Publishes an event, completes its jobs, and names their subscriptions.
    async fn receivers(&self, event: NewEvent) -> String {
        let mut names = BTreeSet::new();
        for _ in 0..self.publish(event).await {
            let lease = self.next().await;
            assert!(names.insert(lease.header("subscription").unwrap().to_owned()));
            lease.complete().await.unwrap();
        }
        Vec::from_iter(names).join(" ")
    }
}

fn event(topic: &'static str) -> NewEvent {
    NewEvent::json(topic, ())
}

async fn two_subscribers_of_one_event_share_a_worker(it: Subject) {
    #[derive(Serialize, Deserialize)]
    struct Placed {
        id: i64,
    }
    impl Event for Placed {
        const TOPIC: &'static str = "order.placed";
    }
    #[derive(Deserialize)]
    struct Receipt(Placed);
    impl Job for Receipt {
        const KIND: &'static str = "email.receipt";
        const QUEUE: &'static str = "mail";
    }
    #[derive(Deserialize)]
    struct Index(Placed);
    impl Job for Index {
        const KIND: &'static str = "index";
    }
    type Seen = Context<mpsc::UnboundedSender<(String, String)>>;
    fn tell(handler: &str, Placed { id }: Placed, cx: &Seen) -> Result<(), Failure> {
        let [topic, name, event] =
            ["topic", "subscription", "event_id"].map(|it| cx.header(it).unwrap());
        cx.state().send((format!("{id} {handler} {topic} {name}"), event.into())).unwrap();
        Ok(())
    }

    it.subscribe(Subscription::new("receipt", Placed::TOPIC).job::<Receipt>()).await;
    it.subscribe(Subscription::new("search", "order.*").job::<Index>()).await;
    let (sender, mut receiver) = mpsc::unbounded_channel();
    let worker = Worker::builder(it.backend.clone(), sender)
        .handle(async |Receipt(order): Receipt, cx: Seen| tell("mails", order, &cx))
        .handle(async |Index(order): Index, cx: Seen| tell("indexes", order, &cx));
    let _worker = start_worker(worker);
    assert_eq!(call!(it, publish_many([Placed { id: 7 }, Placed { id: 8 }])).unwrap(), 4);

    let mut seen = Vec::new();
    for _ in 0..4 {
        seen.push(in_time("a job to run", receiver.recv()).await.unwrap());
    }
    seen.sort();
    let (runs, ids): (Vec<_>, Vec<_>) = seen.into_iter().unzip();
    let both = |id| {
        [format!("{id} indexes order.placed search"), format!("{id} mails order.placed receipt")]
    };
    assert_eq!(runs, [both(7), both(8)].concat());
    assert!(
        ids[0] == ids[1] && ids[1] != ids[2] && ids[2] == ids[3] && ids[0].len() == 36,
        "{ids:?}"
    );
}

async fn a_wildcard_matches_whole_words_to_any_depth(it: Subject) {
    assert_eq!(it.publish(event("order.placed")).await, 0);
    for (name, topic) in [
        ("all", "*"),
        ("orders", "order.*"),
        ("items", "order.item.*"),
        ("bare", "order"),
        ("like", "o_der.*"),
    ] {
        it.subscribe(Subscription::new(name, topic)).await;
    }
    for (topic, expected) in [
        ("order", "all bare"),
        ("order.item", "all orders"),
        ("order.item.added", "all items orders"),
        ("orders.placed", "all"),
        ("Order.placed", "all"),
    ] {
        assert_eq!(it.receivers(event(topic)).await, expected, "{topic}");
    }
    it.publish(event("user.left")).await;
    assert_eq!(it.next().await.kind(), "user.left");
}

async fn a_filter_is_json_containment_among_few_or_many(it: Subject) {
    for (name, filter) in [
        ("any", json!({})),
        ("big", json!({ "id": 9_007_199_254_740_993_u64 })),
        ("both", json!({ "id": 1, "shop": { "plan": "pro" } })),
        ("null", json!({ "id": null })),
        ("one", json!({ "id": 1 })),
        ("scalar", json!("a")),
        ("tags", json!({ "tags": ["a", { "b": 1 }] })),
        ("word", json!({ "tags": "a" })),
    ] {
        it.subscribe(Subscription::new(name, "thing.*").filter(filter)).await;
    }
    // Postgres finds a topic's subscriptions in another way once it has many.
    for others in [0, 20] {
        for shop in 0..others {
            let other = Subscription::new(format!("shop-{shop}"), "thing.changed");
            it.subscribe(other.filter(json!({ "shop": { "id": shop } }))).await;
        }
        for (payload, expected) in [
            (json!({}), "any"),
            (json!({ "id": null }), "any null"),
            (json!({ "id": "1" }), "any"),
            (json!({ "id": 1.0, "shop": { "plan": "pro", "size": 2 } }), "any both one"),
            (json!({ "id": 9_007_199_254_740_992_u64 }), "any"),
            (json!({ "tags": [{ "b": 1, "c": 2 }, "z", "a"] }), "any tags"),
            (json!({ "tags": ["a"] }), "any"),
            (json!(["b", "a"]), "scalar"),
            (json!({ "shop": { "id": 7 } }), if others > 0 { "any shop-7" } else { "any" }),
        ] {
            let received = it.receivers(NewEvent::json("thing.changed", &payload)).await;
            assert_eq!(received, expected, "{payload} among {others}");
        }
    }
}

async fn an_order_key_applies_within_a_subscription(it: Subject) {
    it.subscribe(Subscription::new("slow", "order.*")).await;
    it.subscribe(Subscription::new("quick", "order.*")).await;
    it.subscribe(Subscription::new("unordered", "order.*").ignore_keys()).await;
    // The longest key, which leaves no room for a subscription's name.
    let events =
        ["order.placed", "order.paid"].map(|topic| event(topic).order_key("k".repeat(256)));
    assert_eq!(call!(it, publish_many(events)).unwrap(), 6);

    let (mut started, mut held) = (BTreeSet::new(), Vec::new());
    for _ in 0..5 {
        let lease = it.next().await;
        let name = lease.header("subscription").unwrap();
        assert!(
            name != "quick"
                || started.contains("quick order.placed") == (lease.kind() == "order.paid")
        );
        started.insert(format!("{name} {}", lease.kind()));
        match name {
            "quick" => lease.complete().await.unwrap(),
            _ => held.push(lease),
        }
    }
    assert!(!started.contains("slow order.paid") && started.len() == 5, "{started:?}");
    for lease in held {
        lease.complete().await.unwrap();
    }
    let last = it.next().await;
    assert_eq!((last.header("subscription"), last.kind()), (Some("slow"), "order.paid"));
}

async fn a_unique_key_applies_within_a_subscription_and_a_topic(it: Subject) {
    let subscription = |name| Subscription::new(name, "order.*").kind("same");
    let keyed = |topic| event(topic).unique_key("order:7").delay(HOUR);
    it.subscribe(subscription("one")).await;
    it.subscribe(subscription("two")).await;
    assert_eq!(it.publish(keyed("order.placed")).await, 2);
    assert_eq!(it.publish(keyed("order.placed")).await, 0);
    assert_eq!(it.publish(keyed("order.paid")).await, 2);
    it.subscribe(subscription("late")).await;
    it.subscribe(subscription("every").ignore_keys()).await;
    assert_eq!(call!(it, publish_many([keyed("order.placed"), keyed("order.placed")])).unwrap(), 3);

    let once = || event("order.sent").unique_for("order:7", HOUR);
    assert_eq!(it.receivers(once()).await, "every late one two");
    assert_eq!(it.receivers(once()).await, "every");
}

async fn an_event_and_a_subscription_each_give_their_options(it: Subject) {
    let handler = async |(): (), cx: Context<()>| {
        let headers = ["own", "given", "both", "topic"].map(|name| cx.header(name).unwrap_or("-"));
        let place = (cx.tenant().unwrap(), cx.priority(), cx.order_key().unwrap());
        Err(format!("{place:?} {headers:?} {:?}", cx.timeout()).into())
    };
    let _worker =
        start_worker(Worker::builder(it.backend.clone(), ()).queues(["default"]).fallback(handler));
    let own = Subscription::new("hook", "ping").header("own", "1").header("both", "own");
    let own = own.tenant("acme").priority(-5).order_key("serial").timeout(Duration::from_secs(7));
    it.subscribe(own.max_attempts(2).backoff(Backoff::new(Duration::from_millis(1)))).await;

    let given =
        event("ping").header("given", "2").header("both", "given").header("topic", "forged");
    it.publish(event("ping")).await;
    it.publish(given.tenant("other").priority(9).order_key("mine")).await;
    it.until_counts([0, 0, 2, 0]).await;
    let dead = it.consumer.dead_jobs(2).await.unwrap();
    let errors = dead.iter().flat_map(|job| job.errors()).map(|error| error.message());
    let [plain, full] = [
        r#"("acme", -5, "hook|serial") ["1", "-", "own", "ping"] 7s"#,
        r#"("other", 9, "hook|serial") ["1", "2", "own", "ping"] 7s"#,
    ];
    assert_eq!(Vec::from_iter(errors), [plain, plain, full, full]);
}

async fn a_subscription_can_delay_and_expire(it: Subject) {
    let rebuild = Subscription::new("rebuild", "page.*").kind("rebuild");
    let edit = |number: u8| NewEvent::json("page.edited", number).debounce("site");
    it.subscribe(rebuild.clone().delay(HOUR)).await;
    assert_eq!(it.publish(edit(1)).await, 1);
    assert_eq!(it.publish(edit(2)).await, 0);
    it.until_counts([0, 1, 0, 0]).await;

    it.subscribe(rebuild.expires_in(HOUR)).await;
    assert_eq!(it.publish(edit(3)).await, 0);
    let lease = it.next().await;
    assert_eq!((lease.payload::<u8>().unwrap(), lease.header("topic")), (3, Some("page.edited")));
    lease.fail(Failure::retry_in(HOUR * 2, "later")).await.unwrap();
    it.until_counts([0, 0, 1, 0]).await;

    // The subscription's hour starts when the event is due, and an earlier deadline of the event's holds.
    it.publish(event("page.added").delay(HOUR * 3).unique_key("a")).await;
    it.publish(event("page.added").unique_key("b").expires_in(HOUR / 2)).await;
    it.next().await.fail(Failure::retry_in(HOUR * 3 / 4, "later")).await.unwrap();
    it.until_counts([0, 1, 2, 0]).await;
}

async fn subscriptions_are_listed_replaced_and_removed(it: Subject) {
    let seconds = Duration::from_secs;
    let full = (Subscription::new("full", "a.*").queue("q").kind("k").filter(json!([1])))
        .header("h", "v")
        .delay(Duration::from_millis(1500))
        .expires_in(seconds(9))
        .max_attempts(12)
        .priority(-1)
        .tenant("t")
        .order_key("o")
        .track_for(seconds(3))
        .private()
        .timeout(seconds(4))
        .backoff(Backoff::new(seconds(5)).factor(1.5))
        .ignore_keys();
    for subscription in [Subscription::new("full.", "b"), full.clone(), full] {
        it.subscribe(subscription).await;
    }
    let listed = call!(it, subscriptions(None)).unwrap();
    let fields = listed.iter().map(|s| (s.name(), s.topic(), s.queue(), s.kind(), s.filter()));
    assert_eq!(
        Vec::from_iter(fields),
        [("full", "a.*", "q", Some("k"), Some("[1]")), ("full.", "b", "default", None, None)]
    );
    assert_eq!(
        Value::from(listed[0].options().clone()),
        json!({
            "headers": { "h": "v" }, "delay": 1.5, "expires_in": 9, "max_attempts": 12, "priority": -1,
            "tenant": "t", "order_key": "o", "track_for": 3,
            "private": true, "timeout": 4, "backoff": 5, "backoff_factor": 1.5, "max_backoff": 3600,
            "ignore_keys": true,
        })
    );
    let rest = call!(it, subscriptions(Some("full"))).unwrap();
    assert_eq!(HashSet::from(["full."]), rest.iter().map(|s| s.name()).collect());

    it.subscribe(Subscription::new("full", "b")).await;
    assert!(call!(it, subscription("full")).unwrap().unwrap().options().is_empty());
    assert_eq!((it.publish(event("a.b")).await, it.publish(event("b").delay(HOUR)).await), (0, 2));
    assert!(call!(it, unsubscribe("full")).unwrap() && !call!(it, unsubscribe("full")).unwrap());
    assert!(call!(it, subscription("full")).unwrap().is_none());
    assert_eq!(it.publish(event("b").delay(HOUR)).await, 1);
    it.until_counts([0, 3, 0, 0]).await;
}

async fn a_mistake_is_refused_by_name_and_changes_nothing(it: Subject) {
    let assert_refused = |error: Error, expected: &str| {
        let is_invalid = error.kind() == forebay::ErrorKind::Invalid;
        assert!(is_invalid && error.to_string().starts_with(expected), "{expected}: {error}");
    };
    let good = || Subscription::new("good", "*");
    it.subscribe(good()).await;
    for (wrong, expected) in [
        (Subscription::new("a|b", "a"), "name must be"),
        (Subscription::new("good", "a.*.b"), "topic must be"),
        (Subscription::new("good", "a*"), "topic must be"),
        (Subscription::new("good", "a b.*"), "topic must be"),
        (good().kind(""), "kind must be"),
        (good().queue("a b"), "queue must be"),
        (good().filter("x".repeat(4096)), "filter must be at most 4096"),
        (good().header("a", "x".repeat(4096)), "headers must be at most 4096"),
        (good().delay(HOUR * 24 * 366), "a subscription's delay"),
        (good().delay(HOUR).expires_in(HOUR), "expires_in must be longer"),
    ] {
        assert_refused(call!(it, subscribe(wrong)).unwrap_err(), expected);
    }
    for (wrong, expected) in [
        (event("a.*"), "topic must be"),
        (event("a").header("a", "x".repeat(8192)), "headers must be at most 8192"),
        (event("a").priority(101), "priority must be"),
        (NewEvent::json("a", "\0"), "payload must not contain NUL"),
    ] {
        assert_refused(call!(it, publish(wrong.clone())).unwrap_err(), expected);
        let error = call!(it, publish_many([event("a"), wrong])).unwrap_err();
        assert_refused(error, &format!("event at index 1: {expected}"));
    }
    it.assert_none_ready().await;
    assert_eq!(it.receivers(event("a")).await, "good");
}
