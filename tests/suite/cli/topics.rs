//! `forebay subscription` and `forebay publish`.

use serde_json::json;

use super::{HOSTILE, SHOWN, Site, printed};

#[test]
fn a_subscription_is_set_listed_replaced_and_removed() {
    let site = Site::new();
    assert_eq!(site.run("subscription list"), "No subscriptions.\n");
    let mut set = site.command(
        r#"subscription set index order.* --queue search --filter {"id":9007199254740993} --delay 90s
           --header token=hush --max-attempts 3 --ignore-keys --tenant"#,
    );
    let text = printed(set.arg(HOSTILE));
    let options = "delay 1m 30s, headers token, ignore-keys, max-attempts 3, tenant";
    assert!(text.contains(&format!("{options} {SHOWN}")), "{text}");
    assert_eq!(site.run("subscription list"), text);
    assert_eq!(
        site.json("subscription list"),
        json!([{
            "name": "index", "topic": "order.*", "queue": "search", "kind": null,
            "filter": { "id": 9_007_199_254_740_993_u64 },
            "options": {
                "delay": 90, "headers": { "token": "hush" }, "ignore_keys": true,
                "max_attempts": 3, "tenant": HOSTILE,
            },
        }])
    );

    assert_eq!(site.json("subscription set index order.placed --kind k")["options"], json!({}));
    assert!(site.error("subscription set index a*", 2).contains("topic must be"));
    assert!(site.error("subscription set index a --filter {", 2).contains("filter is not JSON"));
    assert_eq!(site.json("subscription remove index"), json!({ "removed": "index" }));
    assert!(site.error("subscription remove index", 1).contains("no subscription is named index"));
}

#[tokio::test]
async fn the_list_goes_on_past_one_page() {
    let site = Site::new();
    site.sql("SELECT forebay.subscribe(n::text, 'ping') FROM generate_series(1, 1001) AS n").await;
    assert_eq!(site.json("subscription list").as_array().unwrap().len(), 1001);
}

#[test]
fn publish_prints_how_many_jobs_it_made() {
    let site = Site::new();
    assert_eq!(site.json("publish order.placed"), json!({ "jobs": 0 }));
    site.run("subscription set receipt order.placed --queue mail --kind email.receipt");
    let publish =
        r#"publish order.placed {"id":7} --tenant acme --order-key o --unique-key u --delay 1h"#;
    assert_eq!([site.run(publish), site.run(publish)], ["1\n", "0\n"]);
    let job = site.json("job 1");
    assert_eq!(
        json!(["queue", "kind", "payload", "tenant", "order_key", "state"].map(|key| &job[key])),
        json!(["mail", "email.receipt", { "id": 7 }, "acme", "receipt|o", "scheduled"])
    );
    assert!(site.error("publish order.*", 2).contains("topic must be"));
    assert!(site.error("publish order.placed {", 2).contains("payload is not JSON"));
}
