//! The SQL in the manual, run as it is written.

use forebay_tests::rig::Rig;

async fn run(page: &str) -> Rig {
    let rig = Rig::new().await;
    for block in page.split("```sql\n").skip(1) {
        rig.execute(block.split_once("```").unwrap().0).await;
    }
    rig
}

#[tokio::test]
async fn the_sql_on_the_lifecycle_page_does_what_it_says() {
    let rig = run(include_str!("../../docs/lifecycle.md")).await;
    let kinds = "SELECT string_agg(kind, ' ' ORDER BY id) FROM forebay.jobs";
    assert_eq!(rig.value::<String>(kinds).await, "charge count sms password.reset digest");
}

#[tokio::test]
async fn the_sql_on_the_delivery_page_does_what_it_says() {
    let rig = run(include_str!("../../docs/delivery.md")).await;
    let route =
        "SELECT delivery || ' ' || kind FROM forebay.queues JOIN forebay.jobs USING (queue)";
    assert_eq!(rig.value::<String>(route).await, "sidekiq WelcomeJob");
}

#[tokio::test]
async fn the_sql_on_the_jobs_page_does_what_it_says() {
    let rig = run(include_str!("../../docs/jobs.md")).await;
    assert_eq!((rig.count("staged").await, rig.count("scheduled").await), (1001, 1));
    assert_eq!(
        rig.value::<i32>("SELECT window_jobs FROM forebay.queues WHERE queue = 'mail'").await,
        5000
    );
}

#[tokio::test]
async fn the_sql_on_the_workflows_page_does_what_it_says() {
    let rig = run(include_str!("../../docs/workflows.md")).await;
    let _all = (
        rig.enqueuer(),
        forebay_tests::puppet::Tally::default().worker(rig.backend(), &["default"]),
    );
    rig.until_drained().await;
    for (id, members) in [(1, 2000), (2, 3), (3, 3)] {
        assert_eq!(rig.client.wait_for_workflow(&rig.pool, id).await.unwrap().completed, members);
    }
}
